"""The models in training and their count of updates. Every rank calls every method, in the same order."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import checkpoint, lora, ranks
from .batch import Example, read_batch
from .optimizer import Optimizer
from .packing import Row, deal
from .passes import backward, filler, forward
from .policy import Policy, load_policy
from .protocol import BatchFile, PolicyLoss, Refusal, SaveRequest, Sft, TrainRequest, Value


def weigh(examples: list[Example], reduction: str) -> list[Example]:
    """Gives each trained token its share of the whole batch's loss, wherever it is then computed."""
    counts = [len(example.trained) for example in examples]
    tokens, sequences = sum(counts), np.count_nonzero(counts)
    weights = (np.ones(count) / (tokens if reduction == "token" else count * sequences) for count in counts)
    return [replace(e, columns=e.columns | {"weight": weight}) for e, weight in zip(examples, weights, strict=True)]


def own_rows(policy: Policy, examples: list[Example]) -> list[Row]:
    return deal(examples, policy.row_tokens if policy.takes_trees else 0, ranks.RANK, ranks.COUNT)


class Trainer:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.options = policy, policy.options
        options, folder = self.options, self.options.model
        self.updates = 0
        self.layout = checkpoint.Layout(folder, policy.model)
        self.optimizer = Optimizer(policy)
        self.critic = Optimizer(load_policy(folder, options, critic=True)) if options.critic else None
        self.reference = load_policy(options.reference, options, frozen=True) if options.reference else None
        if self.reference and any(
            getattr(self.reference, k) != getattr(policy, k) for k in ("vocabulary", "takes_trees")
        ):
            raise ValueError(f"the reference in {options.reference} is another kind of model")
        if options.resume:
            self._restore()

    def train(self, request: TrainRequest) -> dict[str, float]:
        started, loss, on_gpu = time.perf_counter(), request.loss, self.policy.device.type == "cuda"
        if request.update != self.updates + 1:
            raise Refusal(409, f"the next update is {self.updates + 1}, not {request.update}")
        anchored = isinstance(loss, PolicyLoss) and loss.kl is not None
        if anchored and not self.reference:
            raise Refusal(400, "kl needs a learner that was started with --reference")
        optimizer = self._critic() if isinstance(loss, Value) else self.optimizer
        policy, examples = optimizer.policy, weigh(self._read(request, loss.columns), loss.reduction)
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        torch.manual_seed(hash((self.options.seed, request.update, ranks.RANK)))  # A resumed run draws the same masks.

        sums: dict[str, float] = {}
        peaks: dict[str, float] = {}
        try:
            with lora.dropout(policy.model, isinstance(loss, Sft)):
                for row in own_rows(policy, examples):
                    reference = self.reference if anchored else None
                    terms = backward(policy, reference, row if row.tokens else filler(loss.columns), loss)
                    if row.tokens:
                        sums = {name: sums.get(name, 0) + values.sum().item() for name, values in terms.items()}
                    if row.tokens and "logprob_diff_mean" in terms:
                        peaks["logprob_diff_max"] = max([terms["logprob_diff_mean"].max().item(), *peaks.values()])
            if on_gpu:
                peaks["peak_memory_gib"] = torch.cuda.max_memory_allocated() / 2**30
            trained = sum(len(example.trained) for example in examples)
            metrics = combine(sums, peaks, trained) | {"grad_norm": optimizer.gradient_norm()}
            for name, value in metrics.items():
                if not np.isfinite(value):
                    raise Refusal(422, f"{name} is {value}; the weights are unchanged")
            if trained:
                optimizer.step(request, metrics["grad_norm"])
        finally:
            optimizer.zero_grad()
        self.updates += 1
        counts = {"updates": self.updates, "tokens": sum(len(e.tokens) for e in examples), "trained_tokens": trained}
        return metrics | counts | {"seconds": time.perf_counter() - started}

    @torch.no_grad()
    def values(self, request: BatchFile) -> list[list[float]]:
        critic, examples = self._critic().policy, self._read(request, ())
        line_of = {example: line for line, example in enumerate(examples)}
        found: dict[int, NDArray[np.float32]] = {}
        for row in own_rows(critic, examples):
            computed = row if row.tokens else filler()
            values = critic.project(forward(critic, computed, computed.predictors()))[:, 0].cpu().numpy()
            ends = np.cumsum([len(example.trained) for example in row.examples], dtype=int)
            found |= {line_of[e]: part for e, part in zip(row.examples, np.split(values, ends), strict=False)}
        critic.release()
        found = {line: values for each in ranks.gather(found) for line, values in each.items()}
        if not all(np.isfinite(values).all() for values in found.values()):
            raise Refusal(422, "the critic's values are not finite")
        return [found[line_of[example]].tolist() if len(example.trained) else [] for example in examples]

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """The policy's, whole and with any adapter merged in."""
        return lora.merged(self.policy.model, self.optimizer.weights)

    def save(self, request: SaveRequest) -> None:
        if any(ranks.gather(ranks.together(lambda: any(request.dir.iterdir())))):
            raise Refusal(400, f"{request.dir} is not empty")
        self.layout.write(request.dir, self.weights(), request.precision)
        if request.optimizer:
            checkpoint.write_state(request.dir, self._state(), {"updates": self.updates, "options": self._shape()})

    def _restore(self) -> None:
        progress = checkpoint.read_progress(self.options.model)
        if progress["options"] != self._shape():
            raise ValueError(f"it was saved with {progress['options']}, not {self._shape()}")
        checkpoint.read_state(self.options.model, self._state())
        for optimizer in filter(None, (self.optimizer, self.critic)):
            optimizer.publish()
        self.updates = progress["updates"]

    def _state(self) -> dict[str, Tensor]:
        """What the model folder lacks. An adapter cannot be taken out of merged weights again without rounding."""
        policy = self.optimizer.moments | (self.optimizer.weights if self.options.lora else {})
        critic = self.critic.moments | self.critic.weights if self.critic else {}
        return policy | {f"critic.{name}": tensor for name, tensor in critic.items()}

    def _shape(self) -> dict[str, Any]:
        return self.options.model_dump(include={"lora", "critic"})

    def _critic(self) -> Optimizer:
        if not self.critic:
            raise Refusal(400, "values need a learner that was started with --critic")
        return self.critic

    def _read(self, request: BatchFile, columns: tuple[str, ...]) -> list[Example]:
        return ranks.together(lambda: read_batch(request, columns, self.policy.check))


def combine(sums: dict[str, float], peaks: dict[str, float], tokens: int) -> dict[str, float]:
    """Every rank's statistics as one. The loss is weighted already; other sums become means."""
    metrics = {"loss": 0.0}
    for their_sums, their_peaks in ranks.gather((sums, peaks)):
        metrics |= {k: metrics.get(k, 0) + value / (1 if k == "loss" else tokens) for k, value in their_sums.items()}
        metrics |= {name: max(metrics.get(name, 0), value) for name, value in their_peaks.items()}
    return metrics
