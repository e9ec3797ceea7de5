"""One optimiser step: rows forward and backward, then the update."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Tree
from .losses import dppo
from .optimizer import Optimizer
from .packing import Row, pack
from .policy import Policy
from .protocol import Dppo, Refusal, Sft, TrainRequest

LOGITS_PER_CHUNK = 2**27


@contextmanager
def recomputing(policy: Policy, enabled: bool) -> Iterator[None]:
    """Gradient checkpointing. Transformers' own switch works only in train mode, which also turns dropout on."""
    layers = [layer for layer in policy.model.modules() if enabled and isinstance(layer, GradientCheckpointingLayer)]
    for layer in layers:
        vars(layer)["forward"] = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def forward(policy: Policy, row: Row) -> Tensor:
    with recomputing(policy, len(row.tokens) > policy.row_tokens):
        if policy.takes_trees:
            return policy.tree_hidden(row.tokens, Tree([b for b in row.branches if b.new], policy.device))
        return policy.hidden([row.tokens])[0]


def backward(policy: Policy, row: Row, loss: Sft | Dppo, denominator: int) -> Iterator[dict[str, Tensor]]:
    """Adds the row's share of the gradient, and yields per-token statistics."""
    nodes, tokens, behaviour, advantage = row.targets()
    predictors, predictor_of = np.unique(nodes, return_inverse=True)
    hidden = forward(policy, row)[policy.tensor(predictors)]
    # The head runs backward chunk by chunk, up to this cut, so that a long row's logits never exist at once.
    cut = hidden.detach().requires_grad_()
    size = LOGITS_PER_CHUNK // policy.vocabulary
    for start in range(0, len(cut), size):
        logits = policy.logits(cut[start : start + size])
        logprobs = (logits / loss.temperature if isinstance(loss, Dppo) else logits).log_softmax(-1)
        here = (start <= predictor_of) & (predictor_of < start + size)
        lines = policy.tensor(predictor_of[here] - start)
        current = logprobs[lines, policy.tensor(tokens[here])]
        if isinstance(loss, Dppo):
            terms = dppo(loss, current, policy.tensor(behaviour[here]), policy.tensor(advantage[here]))
            entropy = -torch.linalg.vecdot(logprobs.detach().exp(), logprobs.detach())
            statistics = {
                "loss": terms.loss,
                "kept_fraction": terms.kept,
                "logprob_diff_mean": terms.log_ratio.abs(),
                "entropy": entropy[lines],
            }
        else:
            statistics = {"loss": -current}
        (statistics["loss"].sum() / denominator).backward()
        yield {name: values.detach().double() for name, values in statistics.items()}
    hidden.backward(cut.grad)


def train_step(policy: Policy, optimizer: Optimizer, request: TrainRequest) -> dict[str, float]:
    started = time.perf_counter()
    trained = sum(sum(sequence.mask) for sequence in request.sequences)
    columns: defaultdict[str, list[Tensor]] = defaultdict(list)
    metrics = {"loss": 0.0, "grad_norm": 0.0}
    if isinstance(request.loss, Dppo):
        metrics |= {"kept_fraction": 1.0, "logprob_diff_mean": 0.0, "logprob_diff_max": 0.0, "entropy": 0.0}
    try:
        for row in pack(request.sequences, policy.row_tokens if policy.takes_trees else 0):
            for statistics in backward(policy, row, request.loss, trained):
                for name, values in statistics.items():
                    columns[name].append(values)
        metrics |= {name: torch.cat(values).mean().item() for name, values in columns.items()}
        if differences := columns["logprob_diff_mean"]:
            metrics["logprob_diff_max"] = torch.cat(differences).max().item()
        metrics["grad_norm"] = optimizer.gradient_norm()
        for name, value in metrics.items():
            if not np.isfinite(value):
                raise Refusal(422, f"{name} is {value}; the weights are unchanged")
        optimizer.step(request, metrics["grad_norm"])
    finally:
        optimizer.zero_grad()
    tokens = sum(len(sequence.tokens) for sequence in request.sequences)
    return metrics | {"tokens": tokens, "trained_tokens": trained, "seconds": time.perf_counter() - started}
