"""Decoding for models that take trees. The cache is a prefix tree too, with one slot per distinct token."""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from .attention import Branch, Indices, Tree
from .policy import Policy

CPU_CACHE_BYTES = 2**30
MAX_SLOTS = 2**20
ROOT = -1


def cache_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return CPU_CACHE_BYTES
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0] // 2


class PrefixCache:
    """Which slot holds which token after which prefix. Slots that no running sequence uses stay until evicted."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.slots: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self.edges = np.zeros((capacity, 2), np.int64)  # The inverse.
        self.computed = np.zeros(capacity, bool)
        self.last_used = np.zeros(capacity, np.int64)
        self.free = list(reversed(range(capacity)))
        self.clock = 0
        self.running: dict[int, tuple[list[int], Indices]] = {}

    def admit(self, sequences: list[list[int]]) -> list[Indices]:
        """The path of slots for as many of the leading sequences as fit, even when padded to one length."""
        padded = np.maximum.accumulate([len(tokens) for tokens in sequences]) * np.arange(1, len(sequences) + 1)
        sequences = sequences[: np.count_nonzero(padded <= self.capacity)]
        self.clock += 1
        # A running sequence only grows, so last step's path spares a walk from the root. Holding it pins its id.
        known = [self.running.get(id(tokens), (tokens, np.zeros(0, np.int64)))[1] for tokens in sequences]
        self.last_used[np.concatenate(known)] = self.clock
        paths = [self._extend(path, tokens) for path, tokens in zip(known, sequences, strict=True)]
        self.running = {id(tokens): (tokens, path) for tokens, path in zip(sequences, paths, strict=True)}
        return paths

    def _extend(self, path: Indices, tokens: list[int]) -> Indices:
        slot, added = int(path[-1]) if len(path) else ROOT, []
        for token in tokens[len(path) :]:
            if (edge := (slot, token)) not in self.slots:
                if not self.free:
                    self._evict()
                slot = self.slots[edge] = self.free.pop()
                self.edges[slot], self.computed[slot] = edge, False
            slot = self.slots[edge]
            self.last_used[slot] = self.clock
            added.append(slot)
        return np.concatenate([path, np.array(added, np.int64)])

    def _evict(self) -> None:
        """Frees the older half of the idle slots. No child is newer than its parent, so none is orphaned."""
        cutoff = np.median(self.last_used[self.last_used < self.clock])
        self.free = np.flatnonzero(self.last_used <= cutoff).tolist()
        for parent, token in self.edges[self.free].tolist():
            del self.slots[parent, token]


class TreeDecoder:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.cache = PrefixCache(min(cache_bytes(policy.device) // policy.token_bytes, MAX_SLOTS))
        self.pools: list[list[Tensor]] = []  # Per layer: keys and values, by slot.

    def decode(self, sequences: list[list[int]]) -> tuple[Tensor, dict[int, int]]:
        """One pass. Returns hidden states, and the line of them for each sequence whose last token it reached."""
        if len(sequences[0]) > self.cache.capacity:
            self.cache, self.pools = PrefixCache(len(sequences[0]) * 5 // 4 + 1), []
        paths = self.cache.admit(sequences)
        branches = sorted(self._schedule(paths), key=lambda branch: branch.new)
        slots = np.concatenate([path[-new:] for path, new in branches])
        hidden = self._run(branches, slots)
        ends = self.policy.tensor(np.cumsum([branch.new for branch in branches]) - 1)
        line_of = {branch.path[-1]: line for line, branch in enumerate(branches)}
        return hidden[ends], {index: line_of[path[-1]] for index, path in enumerate(paths) if path[-1] in line_of}

    def _schedule(self, paths: list[Indices]) -> list[Branch]:
        """What is left to compute, each slot once. A long prompt is spread over passes, so decoding goes on."""
        branches, budget = [], self.policy.row_tokens
        for path in sorted({path[-1]: path for path in paths}.values(), key=len):
            # Hidden states are not cached, so the last token always runs.
            start = int(np.count_nonzero(self.cache.computed[path[:-1]]))
            new = len(path) - start
            if new > 1:
                new = min(new, budget)
                budget -= new
            if new:
                branches.append(Branch(path[: start + new], new))
                self.cache.computed[path[start : start + new]] = True
        return branches

    def _run(self, branches: list[Branch], slots: Indices) -> Tensor:
        write, layers = self.policy.tensor(slots), count()

        def store(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            if (layer := next(layers)) == len(self.pools):
                self.pools.append([x.new_empty(self.cache.capacity, *x.shape[1:]) for x in (key, value)])
            keys, values = self.pools[layer]
            return keys.index_put_((write,), key), values.index_put_((write,), value)

        return self.policy.tree_hidden(self.cache.edges[slots, 1], Tree(branches, self.policy.device, store))
