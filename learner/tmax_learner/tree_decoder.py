"""Decoding for models with full attention only. The cache is a prefix tree with one slot per distinct token."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from .policy import Policy
from .tree import Indices, Tree

CPU_CACHE_BYTES = 2**30
ONE_ROW_TOKENS = 2048
ROOT = -1


class SlotCache(DynamicCache):
    """Stores a pass's keys and values in the slots `write`, and has it attend to the slots `read`."""

    write: Tensor
    read: Tensor

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.pools: dict[tuple[int, int], Tensor] = {}

    def update(self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        return self._exchange((layer_idx, 0), key_states), self._exchange((layer_idx, 1), value_states)

    def _exchange(self, name: tuple[int, int], states: Tensor) -> Tensor:
        states = states.transpose(1, 2).flatten(0, 1)
        if name not in self.pools:
            self.pools[name] = states.new_empty(self.capacity, *states.shape[1:])
        pool = self.pools[name].index_copy_(0, self.write, states)
        return pool.index_select(0, self.read.flatten()).unflatten(0, self.read.shape).transpose(1, 2)


class TreeDecoder:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        budget = CPU_CACHE_BYTES
        if policy.device.type == "cuda":
            torch.cuda.empty_cache()
            budget = torch.cuda.mem_get_info()[0] // 2
        self._reset(min(budget // policy.token_bytes, 2**20))

    def decode(self, sequences: list[list[int]]) -> tuple[Tensor, list[int]]:
        """Hidden states after as many of the leading sequences as fit, and the line that belongs to each."""
        paths = self._admit(sequences)
        ends, first, lines = np.unique([path[-1] for path in paths], return_index=True, return_inverse=True)
        paths = [paths[index] for index in first]
        if np.count_nonzero(self.last_used == self.clock) <= ONE_ROW_TOKENS:
            return self._run_tree(paths, ends), lines.tolist()
        # One mask over many long sequences is mostly empty: prefill each alone, then give each a row of its own.
        for path in paths:
            pending = np.flatnonzero(~self.computed[path[:-1]])
            for start in range(0, len(pending), ONE_ROW_TOKENS):
                end = pending[start : start + ONE_ROW_TOKENS][-1]
                self._run_tree([path[: end + 1]], path[end : end + 1])
        lengths = np.array([len(path) for path in paths])[:, None]
        read = np.repeat(ends[:, None], lengths.max(), axis=1)  # Padded with a written slot: a blank may hold NaN.
        visible = np.arange(lengths.max()) < lengths
        read[visible] = np.concatenate(paths)
        return self._run(ends[:, None], lengths - 1, read, visible[:, None])[:, 0], lines.tolist()

    def _run_tree(self, paths: list[Indices], ends: Indices) -> Tensor:
        tree = Tree(paths)
        self.computed[ends] = False  # Hidden states are not cached, so the last token always runs.
        new = np.flatnonzero(~self.computed[tree.nodes])
        hidden = self._run(tree.nodes[None, new], tree.depths[None, new], tree.nodes[None], tree.mask(new)[None])
        return hidden[0, self.policy.tensor(np.searchsorted(tree.nodes[new], ends))]

    def _run(self, write: Indices, positions: Indices, read: Indices, visible: Any) -> Tensor:
        self.cache.write, self.cache.read = self.policy.tensor(write.ravel()), self.policy.tensor(read)
        self.computed[write] = True
        return self.policy.tree_hidden(self.edges[write, 1], positions, visible, cache=self.cache)

    def _reset(self, capacity: int) -> None:
        self.cache = SlotCache(capacity)
        self.slots: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self.edges = np.zeros((capacity, 2), np.int64)  # slot -> (parent's slot, token)
        self.computed = np.zeros(capacity, bool)
        self.last_used = np.zeros(capacity, np.int64)  # 0 for a free slot
        self.free = list(reversed(range(capacity)))
        self.clock = 0
        self.running: dict[int, tuple[list[int], Indices]] = {}

    def _admit(self, sequences: list[list[int]]) -> list[Indices]:
        """The path of slots for each sequence that fits. The rest wait, and may have to be computed again."""
        if len(sequences[0]) > self.cache.capacity:
            self._reset(2 * len(sequences[0]))
        lengths = np.array([len(tokens) for tokens in sequences])
        padded = np.maximum.accumulate(lengths) * np.arange(1, len(lengths) + 1)
        sequences = sequences[: np.count_nonzero(padded <= self.cache.capacity)]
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
