"""Reads a batch file, a line at a time, into arrays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from .attention import Indices
from .protocol import BatchFile, Refusal, Sequence, describe


@dataclass(eq=False)
class Example:
    tokens: Indices
    trained: Indices  # Positions.
    columns: dict[str, NDArray[np.float64]]  # One entry per trained token.

    @property
    def inputs(self) -> Indices:
        """What the model has to read to predict every trained token."""
        return self.tokens[: self.trained[-1]]


def to_example(sequence: Sequence, names: tuple[str, ...]) -> Example:
    trained, columns = np.flatnonzero(sequence.mask), {}
    for name in names:
        if (values := getattr(sequence, name)) is None:
            raise Refusal(400, f"this loss needs {name}")
        columns[name] = np.broadcast_to(np.array(values, np.float64), len(sequence.tokens))[trained]
    return Example(np.array(sequence.tokens), trained, columns)


def read_batch(request: BatchFile, columns: tuple[str, ...], check: Callable[[list[int]], None]) -> list[Example]:
    wanted, examples = set(request.lines or ()), {}
    with request.batch.open("rb") as file:
        for number, line in enumerate(file):
            if request.lines is not None and number not in wanted:
                continue
            try:
                sequence = Sequence.model_validate_json(line)
                check(sequence.tokens)
                examples[number] = to_example(sequence, columns)
            except (ValidationError, Refusal) as error:
                cause = describe(error.errors()[0]) if isinstance(error, ValidationError) else error
                raise Refusal(400, f"line {number} of {request.batch}: {cause}") from None
    if missing := wanted - examples.keys():
        raise Refusal(400, f"{request.batch} has no line {min(missing)}")
    return [examples[number] for number in request.lines or examples]
