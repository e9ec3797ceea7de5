"""Turns a batch into rows, each of which is one forward and backward pass, and deals them to the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from .attention import Branch, Indices
from .batch import Example

# Attention copies each branch's keys, so sharing saves it no memory. This bounds the copies, in rows.
MAX_UNSHARED_ROWS = 4


@dataclass
class Row:
    """A prefix tree of sequences: the path of `branches[i]` spells the inputs of `examples[i]`."""

    tokens: list[int] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)

    def predictors(self) -> Indices:
        """Per trained token, the node that predicts it."""
        pairs = zip(self.branches, self.examples, strict=True)
        return np.concatenate([branch.path[example.trained - 1] for branch, example in pairs])


def shared_length(a: Indices, b: Indices) -> int:
    length = min(len(a), len(b))
    return int(np.append(a[:length] != b[:length], True).argmax())


def pack(examples: list[Example], limit: int) -> Iterator[Row]:
    """Rows of at most `limit` tokens. A longer sequence gets a row of its own."""
    row, unshared = Row(), 0
    # In sorted order, a sequence shares no more with any earlier one than with the one just before it.
    for example in sorted((e for e in examples if len(e.trained)), key=lambda e: e.inputs.tobytes()):
        tokens = example.inputs
        shared = shared_length(row.examples[-1].inputs, tokens) if row.examples else 0
        new = len(tokens) - shared
        copied = len(tokens) if new else 0
        if row.tokens and (len(row.tokens) + new > limit or unshared + copied > MAX_UNSHARED_ROWS * limit):
            yield row
            row, unshared, shared, copied = Row(), 0, 0, len(tokens)
        path = np.arange(len(tokens)) + len(row.tokens) - shared
        if shared:
            path[:shared] = row.branches[-1].path[:shared]
        row.tokens += tokens[shared:].tolist()
        row.branches.append(Branch(path, len(tokens) - shared))
        row.examples.append(example)
        unshared += copied
    if row.tokens:
        yield row


def deal(examples: list[Example], limit: int, rank: int, ranks: int) -> list[Row]:
    """One rank's rows. Ranks run every pass together, so all get as many: the last may be empty."""
    share = -(-sum(len(example.tokens) for example in examples) // ranks)
    # A pass takes as long as its longest row, so rows of like length go together.
    rows = sorted(pack(examples, min(limit, share)), key=lambda row: -len(row.tokens))
    return (rows + [Row()] * (-len(rows) % ranks))[rank::ranks]
