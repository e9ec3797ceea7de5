"""The one thread that touches tensors: it runs jobs as they arrive, and samples in between."""

import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

from .checkpoint import save_checkpoint
from .cores import share_cores
from .optimizer import Optimizer
from .policy import Policy
from .protocol import CompletionRequest, Refusal, SaveRequest, TrainRequest
from .sampler import Reply, Sampler, settle
from .trainer import train_step

T = TypeVar("T")


@contextmanager
def failures_to(report: Callable[[Refusal], None]) -> Iterator[None]:
    """An error ends the requests it belongs to, and never the thread."""
    try:
        yield
    except Refusal as refusal:
        report(refusal.with_traceback(None))  # Its frames would keep tensors alive.
    except Exception as error:
        # The CPU allocator raises a plain RuntimeError.
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            report(Refusal(507, f"out of memory; use shorter sequences or a smaller model: {error}"))
        else:
            traceback.print_exc()
            report(Refusal(500, f"{type(error).__name__}: {error}"))


class Learner:
    """`complete`, `train` and `save` may be called from any thread, while another is in `run`."""

    def __init__(self, policy: Policy, seed: int, resume: bool) -> None:
        self.policy = policy
        self.sampler = Sampler(policy, seed)
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        if resume:
            self.optimizer.restore()

    @cached_property
    def optimizer(self) -> Optimizer:
        """Made on first use: it takes several times the memory that sampling does."""
        return Optimizer(self.policy)

    def complete(self, request: CompletionRequest) -> Reply:
        reply = Reply()
        self.jobs.put(lambda: self.sampler.add(request, reply))
        return reply

    def train(self, request: TrainRequest) -> Future[dict[str, Any]]:
        def step() -> dict[str, Any]:
            self.sampler.forget()
            return train_step(self.policy, self.optimizer, request)

        return self._submit(step)

    def save(self, request: SaveRequest) -> Future[None]:
        return self._submit(lambda: save_checkpoint(self.optimizer, self.policy.folder, request))

    def run(self) -> None:
        if self.policy.device.type == "cpu":
            share_cores(self.policy.model)
        while True:
            while not (self.sampler.completions and self.jobs.empty()):
                self.jobs.get()()
            with failures_to(self.sampler.fail):
                self.sampler.step()

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            with failures_to(lambda refusal: settle(future, refusal)):
                settle(future, work())

        self.jobs.put(job)
        return future
