"""Low-rank adapters, by PEFT."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .protocol import Lora
from .ranks import whole


def adapters(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_A")}


def add_adapters(model: Any, settings: Lora, seed: int) -> None:
    """Also freezes every other weight."""
    from peft import LoraConfig, inject_adapter_in_model  # Slow to import.
    from peft.tuners.lora import Linear

    torch.manual_seed(seed)  # Every rank must draw the same adapter.
    shape: Any = {"r": settings.rank, "lora_alpha": settings.alpha, "lora_dropout": settings.dropout}
    inject_adapter_in_model(LoraConfig(**shape, target_modules=settings.targets or "all-linear"), model)
    adapted = adapters(model)
    for name, module in adapted.items():
        if not isinstance(module, Linear) or module is model.get_output_embeddings():
            raise ValueError(f"LoRA takes linear layers other than the head, and {name} is not one")
    for target in settings.targets or ():
        if not any(f".{name}".endswith(f".{target}") for name in adapted):
            raise ValueError(f"the LoRA target {target} names no module")


@contextmanager
def dropout(model: nn.Module, enabled: bool) -> Iterator[None]:
    layers = nn.ModuleList(module.lora_dropout for module in adapters(model).values()).train(enabled)
    try:
        yield
    finally:
        layers.eval()


def merged(model: nn.Module, weights: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Whole weights, one at a time, as the plain model names them."""
    adapted = adapters(model)
    for name, weight in weights.items():
        if ".lora_" in name:
            continue
        owner, _, kind = name.partition(".base_layer.")
        weight = whole(weight)
        if kind == "weight":
            down, up = (whole(weights[f"{owner}.lora_{part}.default.weight"]) for part in "AB")
            change = up @ down * adapted[owner].scaling["default"]
            weight = weight + (change.T if adapted[owner].fan_in_fan_out else change)
        yield name.replace(".base_layer.", "."), weight
