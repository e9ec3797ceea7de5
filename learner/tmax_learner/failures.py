"""How an error reaches the client."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .protocol import Refusal


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error.with_traceback(None)  # Its frames would keep tensors alive.
    # The CPU's allocator, CUDA's own calls and NCCL all raise a plain RuntimeError.
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
        cause = " ".join(str(error).split())
        return Refusal(507, f"out of memory; use shorter sequences or a smaller model: {cause}")
    traceback.print_exception(error)
    return Refusal(500, f"{type(error).__name__}: {error}")


@contextmanager
def failures_to(report: Callable[[Refusal], None]) -> Iterator[None]:
    """An error ends the requests it belongs to, and never the thread."""
    try:
        yield
    except Exception as error:
        report(refusal_for(error))
