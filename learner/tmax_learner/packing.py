"""Turns a training batch into rows, each of which is one forward and backward pass."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .protocol import Sequence
from .tree import Indices


@dataclass
class Row:
    """A prefix tree of sequences: `tokens[paths[i]]` spells `sequences[i]`, as far as it predicts a trained token."""

    tokens: list[int] = field(default_factory=list)
    paths: list[Indices] = field(default_factory=list)
    sequences: list[Sequence] = field(default_factory=list)

    def targets(self) -> tuple[Indices, Indices, NDArray[np.float64], NDArray[np.float64]]:
        """Per trained token: the node that predicts it, its id, its behaviour logprob and its advantage."""
        parts = []
        for path, sequence in zip(self.paths, self.sequences, strict=True):
            trained = np.flatnonzero(sequence.mask)
            behaviour = np.array(sequence.logprobs or [None] * len(sequence.tokens), dtype=np.float64)
            advantage = np.full(len(trained), sequence.advantage or 0.0)
            parts.append((path[trained - 1], np.array(sequence.tokens)[trained], behaviour[trained], advantage))
        nodes, tokens, behaviours, advantages = map(np.concatenate, zip(*parts, strict=True))
        return nodes, tokens, behaviours, advantages


def shared_length(a: list[int], b: list[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def pack(sequences: list[Sequence], limit: int) -> Iterator[Row]:
    """Rows of at most `limit` tokens. A longer sequence gets a row of its own."""
    row = Row()
    previous: list[int] = []
    # In sorted order, a sequence shares no more with any earlier one than with the one just before it.
    for sequence in sorted((s for s in sequences if any(s.mask)), key=lambda s: s.tokens):
        tokens = sequence.tokens[: np.flatnonzero(sequence.mask)[-1]]
        shared = shared_length(previous, tokens)
        if row.paths and len(row.tokens) + len(tokens) - shared > limit:
            yield row
            row, shared = Row(), 0
        path = np.arange(len(tokens)) + len(row.tokens) - shared
        if shared:
            path[:shared] = row.paths[-1][:shared]
        row.tokens += tokens[shared:]
        row.paths.append(path)
        row.sequences.append(sequence)
        previous = tokens
    if row.paths:
        yield row
