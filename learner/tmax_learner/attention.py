"""Attention over a prefix tree. A row holds each distinct token once, and a token attends along its own path."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import activate_flash_attention_impl
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers import AttentionInterface

BLOCK, MAX_UNFUSED_LENGTH = 256, 4096

Indices = NDArray[np.int64]
# Given one layer's keys and values for the row, returns the keys and values that paths index.
Store = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Branch(NamedTuple):
    """A path of nodes from a root. Its last `new` nodes are the next tokens of the row."""

    path: Indices
    new: int


class Tree:
    """The layout of one row. Nodes are the row's own tokens or, with a `store`, the slots of a cache."""

    def __init__(self, branches: list[Branch], device: torch.device, store: Store | None = None) -> None:
        self.branches, self.store = branches, store
        self.positions = np.concatenate([np.arange(len(path) - new, len(path)) for path, new in branches])
        # Leading one-token branches, which is what decoding makes, share one padded call. The rest get one each.
        tips = [branch.path for branch in takewhile(lambda branch: branch.new == 1, branches)]
        rest = branches[len(tips) :]
        lengths = np.array([len(path) for path in tips], np.int64)
        width = lengths.max(initial=0)
        padded = [np.resize(path, width) for path in tips]  # By repetition: an unwritten slot may hold NaN.
        self.visible = torch.as_tensor(np.arange(width) < lengths[:, None, None, None], device=device)
        self.read = torch.as_tensor(np.concatenate(padded + [branch.path for branch in rest]), device=device)
        self.query_sizes = [len(tips), *(branch.new for branch in rest)]
        self.key_sizes = [len(tips) * width, *(len(branch.path) for branch in rest)]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Every tensor is [tokens, heads, width]."""
        if self.store:
            key, value = self.store(key, value)
        keys, values = (x.index_select(0, self.read).split(self.key_sizes) for x in (key, value))
        tips, *rest = zip(query.split(self.query_sizes), keys, values, strict=True)
        outputs = [attend_tips(*tips, self.visible, scale)] if len(self.visible) else []
        return torch.cat(outputs + [attend_branch(*branch, scale) for branch in rest])


def attend_tips(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, scale: float | None) -> Tensor:
    dtype = query.dtype if query.is_cuda else torch.float32  # The CPU's float32 kernel beats its bfloat16 one.
    key, value = (x.to(dtype).unflatten(0, (len(query), -1)).transpose(1, 2) for x in (key, value))
    # The query heads that share a key head stand in for a sequence, so keys need not be repeated.
    grouped = query.to(dtype).unflatten(1, (key.shape[1], -1))
    return sdpa(grouped, key, value, visible, scale=scale).flatten(1, 2).to(query.dtype)


def attend_branch(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    new, length = len(query), len(key)
    if keeps_weights(query.device, length):
        return attend_in_blocks(query * (scale or query.shape[2] ** -0.5), key, value)
    if query.is_cuda and (query.dtype == torch.float32 or value.shape != key.shape):
        # Flash attention cannot take these, and the other fused kernel cannot share key heads.
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    attend = partial(sdpa, scale=scale, enable_gqa=query.shape[1] != key.shape[1])
    query, key, value = (x[None].transpose(1, 2) for x in (query, key, value))
    if new == length:
        output = attend(query, key, value, is_causal=True)
    else:
        output = attend(query, key, value, causal_lower_right(new, length))
    return output[0].transpose(0, 1)


def keeps_weights(device: torch.device, length: int) -> bool:
    """On a CPU, plain products take half the time of the fused kernel, but keep every attention weight for backward."""
    return device.type == "cpu" and length <= MAX_UNFUSED_LENGTH


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each block of queries gets only the keys up to its end, so little that is masked is computed."""
    key, value = (x.transpose(0, 1).contiguous() for x in (key, value))
    query = query.unflatten(1, (len(key), -1)).transpose(0, 1)  # [key heads, tokens, query heads of each, width]
    size = min(BLOCK, query.shape[1])
    future = query.new_full((size, size), -torch.inf).triu(1)[:, None]
    outputs, end = [], key.shape[1] - query.shape[1]
    for block in query.split(size, 1):
        new = block.shape[1]
        end += new
        scores = block.flatten(1, 2) @ key[:, :end].mT
        # A constant changes no gradient, and autograd would copy all the scores to track it.
        scores.detach().unflatten(1, (new, -1))[..., -new:].add_(future[:new, :, :new])
        outputs.append((scores.softmax(-1) @ value[:, :end]).unflatten(1, (new, -1)).transpose(0, 1))
    return torch.cat(outputs).flatten(1, 2)


def tree_attention(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    extras = (attention_mask, *map(options.get, ("softcap", "s_aux", "position_bias", "sliding_window")))
    if "tree" not in options or any(extra is not None for extra in extras):
        raise NotImplementedError("this model's attention is more than causal")
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    return options["tree"].attend(query, key, value, options.get("scaling"))[None], None


def along_branches(recurrent: Callable[..., Tensor], hidden_states: Tensor, **options: Any) -> Tensor:
    """Runs a recurrent layer on each path from its root, so that no state or convolution crosses between them."""
    tree = options.pop("tree", None)
    if tree is None or len(tree.branches) == 1:
        return recurrent(hidden_states, **options)
    paths = [(torch.as_tensor(path, device=hidden_states.device), new) for path, new in tree.branches]
    return torch.cat([recurrent(hidden_states.index_select(1, path), **options)[:, -new:] for path, new in paths], 1)


def choose_kernels(device: torch.device) -> None:
    """PyTorch brings FlashAttention 2, and Transformers finds the kernels of linear attention by itself."""
    # cuDNN plans its attention anew for every shape, and rows seldom repeat one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9 and find_spec("flash_attn_interface"):
        activate_flash_attention_impl("FA3")


def recurrent_kernel_warnings(device: torch.device) -> list[str]:
    """Transformers falls back to plain PyTorch in silence, also when the package is there and fails to import."""
    try:
        if device.type == "cuda":
            import_module("fla.ops.gated_delta_rule")
    except Exception as error:
        return [
            f"This model needs flash-linear-attention for long sequences, and the learner cannot import it ({error}). "
            "Without it, training is much slower, and can run out of GPU memory at 65,536 tokens. "
            f"On the GPU hosts, run: {sys.executable} -m pip install flash-linear-attention"
        ]
    return []


AttentionInterface.register("tree", tree_attention)
