"""Writes a Hugging Face folder that is complete and durable, and the state that a resume needs beside it."""

import json
import os
import re
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from . import ranks

Tensors = dict[str, Tensor]

STATE_FOLDER = "optimizer"
SHARD_BYTES = 2**32
COMPANIONS = (
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
    "additional_chat_templates/*",
    "generation_config.json",
    "*processor_config.json",
)


class Layout:
    """All that a model's folder holds besides the trained weights, kept in memory so that the folder can go.

    Qwen3.5 is released inside a multimodal wrapper, and that is the form in which vLLM knows it. So a checkpoint keeps
    the source's configuration and names, and carries along the parts that were never loaded.
    """

    def __init__(self, folder: Path, model: PreTrainedModel) -> None:
        self.model = model
        self.config = json.loads((folder / "config.json").read_text())
        companions = {file for pattern in COMPANIONS for file in folder.glob(pattern) if file.is_file()}
        self.files = {file.relative_to(folder): file.read_bytes() for file in companions}
        self.unloaded: Tensors = {}
        if ranks.RANK == 0 and self.config["model_type"] != model.config.model_type:
            patterns = model._keys_to_ignore_on_load_unexpected or ()
            stored = read_tensors(folder)
            self.unloaded = {key: x.clone() for key, x in stored.items() if any(re.search(p, key) for p in patterns)}

    def write(self, folder: Path, weights: Iterable[tuple[str, Tensor]], precision: str) -> None:
        def stored(shard: int, tensors: Tensors) -> Tensors:
            renamed: Tensors = revert_weight_conversion(self.model, tensors)
            return renamed | (self.unloaded if shard == 0 else {})

        def describe() -> None:
            if len(names := set(files.values())) == 1:
                (folder / names.pop()).rename(folder / "model.safetensors")
            else:
                index = {"metadata": {}, "weight_map": files}
                write_file(folder / "model.safetensors.index.json", json.dumps(index, indent=2).encode())
            write_file(folder / "config.json", json.dumps(with_dtype(self.config, precision), indent=2).encode())
            for name, content in self.files.items():
                write_file(folder / name, content)

        dtype = getattr(torch, precision)
        cast = ((name, weight.to(dtype) if weight.is_floating_point() else weight) for name, weight in weights)
        files = write_shards(folder, "model", cast, stored)
        on_first_rank(describe)


def with_dtype(config: dict[str, Any], precision: str) -> dict[str, Any]:
    inner = {"text_config": with_dtype(config["text_config"], precision)} if config.get("text_config") else {}
    return {key: value for key, value in config.items() if key != "torch_dtype"} | inner | {"dtype": precision}


def write_state(folder: Path, tensors: Tensors, progress: dict[str, Any]) -> None:
    folder /= STATE_FOLDER
    on_first_rank(lambda: write_file(folder / "progress.json", json.dumps(progress).encode()))
    write_shards(folder, "state", ((name, ranks.whole(tensor)) for name, tensor in tensors.items()))


def read_progress(folder: Path) -> Any:
    return json.loads((folder / STATE_FOLDER / "progress.json").read_text())


def read_state(folder: Path, tensors: Tensors) -> None:
    stored = read_tensors(folder / STATE_FOLDER)
    if differing := stored.keys() ^ tensors.keys():
        raise ValueError(f"its optimiser state does not match the model at {min(differing)}")
    for name, tensor in tensors.items():
        ranks.fill(tensor, stored[name])


def read_tensors(folder: Path) -> Tensors:
    """Memory-mapped: only what is used is read."""
    tensors: Tensors = {}
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="pt") as file:
            tensors |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    return tensors


def write_shards(
    folder: Path,
    stem: str,
    tensors: Iterable[tuple[str, Tensor]],
    stored: Callable[[int, Tensors], Tensors] = lambda _, tensors: tensors,
) -> dict[str, str]:
    """Every rank sees each tensor pass and keeps one shard in turn; then all write at once. Returns each key's file."""
    files: dict[str, str] = {}
    kept: Tensors = {}
    shard = size = 0

    def write(number: int) -> dict[str, str]:
        if not kept:
            return {}
        path, content = folder / f"{stem}-{number + 1:05}.safetensors", stored(number, dict(kept))
        save_file({key: tensor.contiguous() for key, tensor in content.items()}, path, {"format": "pt"})
        sync(path)
        kept.clear()
        return dict.fromkeys(content, path.name)

    def finish_round() -> None:
        for written in ranks.gather(ranks.together(lambda: write(shard - shard % ranks.COUNT + ranks.RANK))):
            files.update(written)

    # A layer stays in one shard, because some stored tensors are made of several of its weights.
    for _, layer in groupby(tensors, lambda item: re.findall(r"\.\d+\.", item[0])[:1] or item[0]):
        if size >= SHARD_BYTES:
            if (shard + 1) % ranks.COUNT == 0:
                finish_round()
            shard, size = shard + 1, 0
        for name, tensor in layer:
            size += tensor.nbytes
            if shard % ranks.COUNT == ranks.RANK:
                kept[name] = tensor.cpu()
    finish_round()
    return files


def on_first_rank(work: Callable[[], None]) -> None:
    ranks.together(lambda: work() if ranks.RANK == 0 else None)


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    sync(path)


def sync(file: Path) -> None:
    for path in (file, file.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
