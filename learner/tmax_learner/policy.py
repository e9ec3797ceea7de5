"""A Transformers causal LM, split into a body that gives hidden states and a head that gives float32 logits."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, DynamicCache, DynamicLayer, PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from . import ranks
from .attention import Branch, Tree, along_branches
from .head import project
from .lora import add_adapters
from .protocol import Options, Refusal


def load_model(folder: Path, dtype: torch.dtype | str) -> PreTrainedModel:
    """On the CPU. Weights that need no conversion stay mapped from their file, and take no memory of their own."""
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} has no config.json")
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, local_files_only=True, trust_remote_code=False, output_loading_info=True
    )
    model: PreTrainedModel = loaded[0]
    if missing := loaded[1]["missing_keys"]:
        raise ValueError(f"{len(missing)} weights are missing, such as {min(missing)}")
    return model


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))


def dtype_of(options: Options) -> torch.dtype:
    if options.precision == "auto":
        return torch.bfloat16 if has_native_bfloat16(ranks.DEVICE) else torch.float32
    return torch.bfloat16 if options.precision == "bfloat16" else torch.float32


def load_policy(folder: Path, options: Options, *, frozen: bool = False, critic: bool = False) -> "Policy":
    sharded = ranks.COUNT > 1
    model = load_model(folder, "auto" if sharded else dtype_of(options))
    if frozen:
        model.requires_grad_(False)
    elif options.lora:
        add_adapters(model, options.lora, options.seed)
    if critic:
        head = nn.Linear(model.get_output_embeddings().in_features, 1, bias=False)
        nn.init.zeros_(head.weight)
        model.set_output_embeddings(head)
    return Policy(model, options, sharded)


class Policy(nn.Module):
    """A critic is one too, with a head of one output."""

    def __init__(self, model: PreTrainedModel, options: Options, sharded: bool = False) -> None:
        super().__init__()
        self.model = model.eval()  # Training stays in eval mode too, for no dropout.
        self.options, self.sharded = options, sharded
        self.device, self.dtype = ranks.DEVICE, dtype_of(options)
        self.config = model.config.get_text_config()
        self.stock_attention = model.config._attn_implementation
        self.vocabulary: int = self.config.vocab_size
        self.context: float = getattr(self.config, "max_position_embeddings", None) or torch.inf
        # The most tokens that one pass packs together or prefills. Each sharded pass sends every weight three times.
        self.row_tokens = options.row_tokens or (1024 if self.device.type == "cpu" else 16384 if sharded else 4096)
        if sharded:
            ranks.shard(self, self.layers, self.dtype)
        else:
            for weight in self.parameters():  # Copied, so that the folder can be deleted.
                weight.data = weight.data.to(self.device, self.dtype, copy=True)
            self.to(self.device)
        self.token_bytes = 0  # Of keys and values, over all layers.
        self.takes_trees = self.caches_trees = False
        self._probe()
        self.release()

    @property
    def layers(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, GradientCheckpointingLayer)]

    @property
    def recurrent(self) -> list[nn.Module]:
        return [module for name, module in self.named_modules() if name.endswith(".linear_attn")]

    @property
    def head(self) -> Any:
        return self.model.get_output_embeddings()

    def forward(self, part: Callable[..., Any], **inputs: Any) -> Any:
        """FSDP gathers the embedding and the head around this call, whichever part of the model it runs."""
        self.model.config._attn_implementation = "tree" if "tree" in inputs else self.stock_attention
        return part(use_cache="cache" in inputs, **inputs)

    def release(self) -> None:
        """Follows passes that have no backward pass, which is what otherwise gives up the gathered weights."""
        if self.sharded:
            root: Any = self
            root.reset_iter_state()

    def replica(self, weights: dict[str, Tensor]) -> "Policy":
        """The same architecture, whole, with these weights."""
        config = deepcopy(self.model.config)
        config._attn_implementation = self.stock_attention
        model = type(self.model).from_pretrained(None, config=config, state_dict=weights, dtype=self.dtype)
        return Policy(model, self.options)

    def check(self, tokens: list[int], to_generate: int = 0) -> None:
        if max(tokens) >= self.vocabulary:
            raise Refusal(400, f"token id {max(tokens)} is outside the vocabulary of {self.vocabulary}")
        if (length := len(tokens) + to_generate) > self.context:
            raise Refusal(400, f"this model's maximum context length is {self.context} tokens, not {length}")

    def tensor(self, values: ArrayLike | Tensor) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def hidden(self, tokens: ArrayLike | Tensor, **inputs: Any) -> Tensor:
        """[rows, length] tokens to [rows, length, width] final hidden states."""
        hidden: Tensor = self(self.model.base_model, input_ids=self.tensor(tokens), **inputs).last_hidden_state
        return hidden

    def tree_hidden(self, tokens: ArrayLike, tree: Tree) -> Tensor:
        """A row of tokens to [tokens, width] final hidden states."""
        return self.hidden(self.tensor(tokens)[None], position_ids=self.tensor(tree.positions)[None], tree=tree)[0]

    def project(self, hidden: Tensor, weight: Tensor | None = None) -> Tensor:
        """[tokens, width] hidden states through the head, or a stand-in for its weight, to float32."""
        hidden, weight = hidden.to(self.dtype), self.head.weight if weight is None else weight
        return project(hidden, weight) if self.options.fp32_head else (hidden @ weight.T).float()

    def logits(self, hidden: Tensor, weight: Tensor | None = None) -> Tensor:
        logits = self.project(hidden, weight)
        if self.head.bias is not None:
            logits = logits + self.head.bias
        if scale := getattr(self.config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(self.config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    @torch.no_grad()
    def _probe(self) -> None:
        """Checks body and head against the whole model, and then whether a tree gives the same hidden states."""

        def close(actual: Tensor, expected: Tensor) -> bool:
            return bool((actual - expected).norm() <= 0.1 * expected.norm())

        def measure(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            self.token_bytes += key[0].nbytes + value[0].nbytes
            return key, value

        tokens = np.arange(1, 5) * self.vocabulary // 5
        hidden = self.hidden(tokens[None])[0]
        if not close(self.logits(hidden), self(self.model, input_ids=self.tensor(tokens)[None]).logits[0]):
            raise ValueError(f"the logits of {type(self.model).__name__} are not finite, or not a known projection")

        recurrent = self.recurrent
        unusual = [layer for layer in DynamicCache(config=self.model.config).layers if type(layer) is not DynamicLayer]
        if not (recurrent or self.model.is_backend_compatible()) or len(unusual) != len(recurrent):
            return
        for module in recurrent:
            vars(module)["forward"] = partial(along_branches, module.forward)
        with suppress(NotImplementedError):
            tree = Tree([Branch(np.arange(4), 4), Branch(np.arange(4, 8), 4)], self.device, measure)
            after_another = self.tree_hidden(np.concatenate([tokens[::-1], tokens]), tree)[4:]
            self.takes_trees = close(after_another, hidden) and self.token_bytes > 0
        self.caches_trees = self.takes_trees and not recurrent  # A recurrent state is not kept per token.
