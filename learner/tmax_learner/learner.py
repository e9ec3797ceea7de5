"""The one thread that touches tensors: it runs jobs as they arrive, and samples in between."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

import torch

from . import ranks
from .attention import choose_kernels, recurrent_kernel_warnings
from .cores import share_cores
from .failures import failures_to, refusal_for
from .policy import Policy, load_policy
from .protocol import BatchFile, CompletionRequest, Options, Refusal, SaveRequest, TrainRequest
from .sampler import Reply, Sampler, settle
from .trainer import Trainer

T = TypeVar("T")


class Learner:
    """Rank 0 is in `run`, while other threads call `complete` and `submit`. The other ranks `follow` it."""

    def __init__(self, options: Options) -> None:
        # A confident model's gradients are full of denormals. Threads inherit this, so it precedes any tensor work.
        torch.set_flush_denormal(True)
        choose_kernels(ranks.DEVICE)
        self.policy = load_policy(options.model, options)
        self.warnings = recurrent_kernel_warnings(ranks.DEVICE) if self.policy.recurrent else []
        self.sampler = Sampler(lambda: self._everywhere(Learner.whole_policy), options.seed)
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        if options.resume or options.critic or options.reference or ranks.COUNT > 1:
            self.trainer = Trainer(self.policy)

    @cached_property
    def trainer(self) -> Trainer:
        """Made on first use, if this learner might only sample: it takes several times the memory."""
        return Trainer(self.policy)

    def complete(self, request: CompletionRequest) -> Reply:
        reply = Reply()
        self.jobs.put(lambda: self.sampler.add(request, reply))
        return reply

    def submit(self, method: Callable[..., T], *args: Any) -> Future[T]:
        """Has every rank call one of the methods below."""
        future: Future[T] = Future()

        def job() -> None:
            with failures_to(lambda refusal: settle(future, refusal)):
                settle(future, self._everywhere(method, *args))

        self.jobs.put(job)
        return future

    def train(self, request: TrainRequest) -> dict[str, Any]:
        self.sampler.forget()
        return self.trainer.train(request)

    def values(self, request: BatchFile) -> dict[str, Any]:
        return {"values": self.trainer.values(request)}

    def save(self, request: SaveRequest) -> dict[str, Any]:
        self.trainer.save(request)
        return {"updates": self.trainer.updates}

    def status(self) -> dict[str, Any]:
        updates = self.trainer.updates if "trainer" in vars(self) else 0
        precision = str(self.policy.dtype).removeprefix("torch.")
        return {"updates": updates, "device": self.policy.device.type, "precision": precision, "ranks": ranks.COUNT}

    def whole_policy(self) -> Policy:
        """Only rank 0 samples, so it needs a copy of a sharded policy."""
        if not self.policy.sharded:
            return self.policy
        weights = {name: w.to("cpu", self.policy.dtype) for name, w in self.trainer.weights() if ranks.RANK == 0}
        return self.policy.replica(weights) if weights else self.policy

    def run(self) -> NoReturn:
        if self.policy.device.type == "cpu":
            share_cores(self.policy.model)
        while True:
            while not (self.sampler.completions and self.jobs.empty()):
                self.jobs.get()()
            with failures_to(self.sampler.fail):
                self.sampler.step()

    def follow(self) -> NoReturn:
        while True:
            with suppress(Refusal):  # Rank 0 has met the same one, and reports it.
                self._perform(*ranks.broadcast())

    def _everywhere(self, method: Callable[..., T], *args: Any) -> T:
        ranks.broadcast((method, *args))
        return self._perform(method, *args)

    def _perform(self, method: Callable[..., T], *args: Any) -> T:
        try:
            return method(self, *args)
        except Exception as error:
            if ranks.COUNT > 1 and not isinstance(error, Refusal):
                # The others are waiting for this rank in mid-pass. Its exit makes `torchrun` end them.
                # The status is then 1 whatever the cause, so the engine reads that from this line.
                print(refusal_for(error), file=sys.stderr, flush=True)
                os._exit(1)
            raise
