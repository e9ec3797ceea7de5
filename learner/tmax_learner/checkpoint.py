"""Writes a Hugging Face folder that is complete and durable."""

import os
import shutil
from pathlib import Path

from .optimizer import Optimizer
from .protocol import Refusal, SaveRequest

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
)


def save_checkpoint(optimizer: Optimizer, source: Path, request: SaveRequest) -> None:
    folder = request.dir
    if any(folder.iterdir()):
        raise Refusal(400, f"{folder} is not empty")
    optimizer.master.save_pretrained(folder)
    if request.optimizer:
        optimizer.save(folder)
    for file in {file for pattern in COMPANIONS for file in source.glob(pattern) if file.is_file()}:
        copy = folder / file.relative_to(source)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)
    for path in (*folder.rglob("*"), folder):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
