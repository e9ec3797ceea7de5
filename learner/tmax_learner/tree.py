"""Sequences laid out as one prefix tree, so that the tokens they share are computed once."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class Tree:
    """The union of `paths`, each of which lists node ids from a root downwards."""

    def __init__(self, paths: list[Indices]) -> None:
        self.nodes, first = np.unique(np.concatenate(paths), return_index=True)
        self.depths = np.concatenate([np.arange(len(path)) for path in paths])[first]
        self._path_through = np.repeat(np.arange(len(paths)), [len(path) for path in paths])[first]
        self._on_path = np.stack([np.isin(self.nodes, path) for path in paths])

    def mask(self, queries: Indices) -> NDArray[np.bool_]:
        """[queries, nodes]: each query, an index into `nodes`, sees itself and its ancestors."""
        return self._on_path[self._path_through[queries]] & (self.depths <= self.depths[queries, None])
