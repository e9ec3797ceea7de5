"""A Transformers causal LM, split into a body that gives hidden states and a head that gives float32 logits."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache, DynamicLayer, PreTrainedModel

from .attention import Branch, Tree
from .head import project
from .protocol import Refusal

# The most tokens that one pass packs together or prefills.
ROW_TOKENS = {"cpu": 1024, "cuda": 4096}


def load_model(folder: Path, dtype: torch.dtype, device: torch.device) -> PreTrainedModel:
    if not (folder / "config.json").is_file():
        raise FileNotFoundError("the folder has no config.json")
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, local_files_only=True, trust_remote_code=False, output_loading_info=True
    )
    model, report = loaded
    if missing := report["missing_keys"]:
        raise ValueError(f"{len(missing)} weights are missing, such as {min(missing)}")
    placed: PreTrainedModel = model.to(device).eval()  # Training stays in eval mode too, for no dropout.
    return placed


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))


class Policy:
    def __init__(self, folder: Path, precision: str) -> None:
        # A confident model's gradients are full of denormals. Threads inherit this, so it precedes any tensor work.
        torch.set_flush_denormal(True)
        # cuDNN plans its attention anew for every shape, and rows seldom repeat one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.folder = folder
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if precision == "auto":
            precision = "bfloat16" if has_native_bfloat16(self.device) else "float32"
        self.precision = precision
        self.dtype: torch.dtype = getattr(torch, precision)
        self.model = load_model(folder, self.dtype, self.device)
        self.head = self.model.get_output_embeddings()
        self.config = self.model.config.get_text_config()
        self.vocabulary: int = self.config.vocab_size
        self.context: float = getattr(self.config, "max_position_embeddings", None) or torch.inf
        self.row_tokens = ROW_TOKENS[self.device.type]
        self.token_bytes = 0  # Of keys and values, over all layers.
        self.takes_trees = self._probe()

    def check(self, tokens: list[int], to_generate: int = 0) -> None:
        if max(tokens) >= self.vocabulary:
            raise Refusal(400, f"token id {max(tokens)} is outside the vocabulary of {self.vocabulary}")
        if (length := len(tokens) + to_generate) > self.context:
            raise Refusal(400, f"this model's maximum context length is {self.context} tokens, not {length}")

    def tensor(self, values: ArrayLike | Tensor) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def hidden(self, tokens: ArrayLike | Tensor, **inputs: Any) -> Tensor:
        """[rows, length] tokens to [rows, length, width] final hidden states."""
        output = self.model.base_model(input_ids=self.tensor(tokens), use_cache="cache" in inputs, **inputs)
        hidden: Tensor = output.last_hidden_state
        return hidden

    def tree_hidden(self, tokens: ArrayLike, tree: Tree) -> Tensor:
        """A row of tokens to [tokens, width] final hidden states."""
        return self.hidden(self.tensor(tokens)[None], position_ids=self.tensor(tree.positions)[None], tree=tree)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, width] hidden states to [tokens, vocabulary] float32 logits."""
        logits = project(hidden.to(self.dtype), self.head.weight)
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
    def _probe(self) -> bool:
        """Checks body and head against the whole model, and switches to tree attention if that agrees with it too."""
        tokens = np.arange(1, 5) * self.vocabulary // 5
        expected = self.model(input_ids=self.tensor(tokens)[None], use_cache=False).logits[0]

        def agrees(hidden: Tensor) -> bool:
            return bool((self.logits(hidden) - expected).norm() <= 0.1 * expected.norm())

        def measure(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
            self.token_bytes += key[0].nbytes + value[0].nbytes
            return key, value

        if not agrees(self.hidden(tokens[None])[0]):
            raise ValueError(f"the logits of {type(self.model).__name__} are not finite, or not a known projection")
        layers = DynamicCache(config=self.model.config).layers
        if not (self.model.is_backend_compatible() and all(type(layer) is DynamicLayer for layer in layers)):
            return False
        original = self.model.config._attn_implementation
        self.model.set_attn_implementation("tree")
        with suppress(NotImplementedError):
            tree = Tree([Branch(np.arange(4), 4)], self.device, measure)
            if agrees(self.tree_hidden(tokens, tree)) and self.token_bytes:
                return True
        self.model.set_attn_implementation(original)
        return False
