"""Turns a training batch into rows, each of which is one forward and backward pass."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .attention import Branch, Indices
from .protocol import Sequence

# Attention copies each branch's keys, so sharing saves it no memory. This bounds the copies, in rows.
MAX_UNSHARED_ROWS = 4


@dataclass
class Row:
    """A prefix tree of sequences: the path of `branches[i]` spells `sequences[i]`, up to its last trained token."""

    tokens: list[int] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    sequences: list[Sequence] = field(default_factory=list)

    def targets(self) -> tuple[Indices, Indices, NDArray[np.float64], NDArray[np.float64]]:
        """Per trained token: the node that predicts it, its id, its behaviour logprob and its advantage."""
        parts = []
        for (path, _), sequence in zip(self.branches, self.sequences, strict=True):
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
    row, unshared = Row(), 0
    previous: list[int] = []
    # In sorted order, a sequence shares no more with any earlier one than with the one just before it.
    for sequence in sorted((s for s in sequences if any(s.mask)), key=lambda s: s.tokens):
        tokens = sequence.tokens[: np.flatnonzero(sequence.mask)[-1]]
        shared = shared_length(previous, tokens)
        new = len(tokens) - shared
        copied = len(tokens) if new else 0
        if row.tokens and (len(row.tokens) + new > limit or unshared + copied > MAX_UNSHARED_ROWS * limit):
            yield row
            row, unshared, shared, copied = Row(), 0, 0, len(tokens)
        path = np.arange(len(tokens)) + len(row.tokens) - shared
        if shared:
            path[:shared] = row.branches[-1].path[:shared]
        row.tokens += tokens[shared:]
        row.branches.append(Branch(path, len(tokens) - shared))
        row.sequences.append(sequence)
        previous, unshared = tokens, unshared + copied
    if row.tokens:
        yield row
