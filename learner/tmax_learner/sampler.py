"""Continuous batching: each step draws one more token for every completion that fits in the batch."""

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

import torch
from torch import Tensor

from .cohort_decoder import CohortDecoder
from .policy import Policy
from .protocol import CompletionRequest, Refusal
from .ranks import KEEPS_BUFFERS
from .tree_decoder import PrefixCache, TreeDecoder

MAX_BATCH = 128

T = TypeVar("T")
Reply = Future[dict[str, Any]]


def settle(future: Future[T], outcome: T | Refusal) -> None:
    with suppress(InvalidStateError):  # The client may leave, and so cancel, at any moment.
        if isinstance(outcome, Refusal):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


@dataclass
class Completion:
    request: CompletionRequest
    reply: Reply
    random: Random
    tokens: list[int]
    logprobs: list[float] = field(default_factory=list)

    def append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        prompt, generated = len(self.request.prompt), len(self.logprobs)
        stopped = token in self.request.stop_token_ids
        if stopped or generated == self.request.max_tokens:
            choice = {
                "index": 0,
                "text": "",
                "token_ids": self.tokens[prompt:],
                "logprobs": {"token_logprobs": self.logprobs},
                "finish_reason": "stop" if stopped else "length",
            }
            usage = {"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated}
            settle(self.reply, {"choices": [choice], "usage": usage})


def draw(logits: Tensor, temperature: float, top_p: float, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """For each line of logits, the token at that quantile of its distribution, and the token's logprob."""
    logprobs = (logits / (temperature or 1)).log_softmax(-1)
    if temperature == 0:
        best = logprobs.max(-1)
        return best.indices, best.values
    if top_p < 1:
        ranked, order = logprobs.exp().sort(descending=True)
        outside = ranked.cumsum(-1) - ranked >= top_p
        logprobs = logprobs.masked_fill(outside.scatter(-1, order, outside), -torch.inf).log_softmax(-1)
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    tokens = tokens.clamp(max=logits.shape[-1] - 1)  # NaN sorts past the end; the caller sees it in the logprob.
    return tokens[:, 0], logprobs.gather(-1, tokens)[:, 0]


class Sampler:
    def __init__(self, current_policy: Callable[[], Policy], seed: int) -> None:
        self.current_policy = current_policy
        self.seeds = Random(seed)
        self.completions: list[Completion] = []
        self.decoder: TreeDecoder | CohortDecoder | None = None

    def add(self, request: CompletionRequest, reply: Reply) -> None:
        seed = self.seeds.getrandbits(64) if request.seed is None else request.seed
        self.completions.append(Completion(request, reply, Random(str(seed)), list(request.prompt)))

    def forget(self) -> None:
        """Drops every key and value. Unfinished completions recompute theirs with the weights they then find."""
        if KEEPS_BUFFERS and isinstance(self.decoder, TreeDecoder):
            self.decoder.cache = PrefixCache(self.decoder.cache.capacity)
        else:
            self.decoder = None

    def fail(self, refusal: Refusal) -> None:
        for completion in self.completions[:MAX_BATCH]:
            settle(completion.reply, refusal)
        self.forget()

    @torch.no_grad()
    def step(self) -> None:
        self.completions = [completion for completion in self.completions if not completion.reply.done()]
        if not self.completions:
            return
        if not self.decoder:
            policy = self.current_policy()
            self.decoder = (TreeDecoder if policy.caches_trees else CohortDecoder)(policy)
        hidden, lines = self.decoder.decode([completion.tokens for completion in self.completions[:MAX_BATCH]])
        logits = self.decoder.policy.logits(hidden)
        alike: dict[tuple[float, float], list[tuple[Completion, int]]] = {}
        for index, line in lines.items():
            completion = self.completions[index]
            alike.setdefault((completion.request.temperature, completion.request.top_p), []).append((completion, line))
        for (temperature, top_p), members in alike.items():
            uniforms = logits.new_tensor([completion.random.random() for completion, _ in members], dtype=torch.float64)
            tokens, logprobs = draw(logits[[line for _, line in members]], temperature, top_p, uniforms)
            for (completion, _), token, logprob in zip(members, tokens.tolist(), logprobs.tolist(), strict=True):
                if logprob <= 0:
                    completion.append(token, logprob)
                else:
                    settle(completion.reply, Refusal(422, f"the logits are not finite at temperature {temperature}"))
