"""One row through a model: forward, and backward for its share of the loss."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import save_on_cpu
from torch.utils.checkpoint import checkpoint

from .attention import Branch, Indices, Tree, keeps_weights
from .batch import Example
from .losses import Terms, policy_terms, value_terms
from .packing import Row
from .policy import Policy
from .protocol import Clipped, Dppo, Sft, Value

LOGITS_PER_CHUNK = 2**27
# What a layer keeps for backward, as a multiple of its input: 33 to 41 in Qwen3.5 with fused kernels.
ACTIVATIONS_PER_INPUT = 40


def activation_budget(device: torch.device) -> int:
    if device.type == "cpu":
        return 2**31
    total: int = torch.cuda.get_device_properties(device).total_memory
    # Weights and moments may leave far less than a quarter.
    return min(total // 4, (total - torch.cuda.memory_allocated(device)) // 2)


def layer_activations(policy: Policy, row: Row) -> int:
    """The bytes that one layer keeps for backward."""
    paths = [(len(path), new) for path, new in row.branches if new]
    # Recurrent layers run each path from its root, so they keep a shared token once for every branch.
    tokens = sum(length for length, _ in paths) if policy.recurrent else len(row.tokens)
    numbers: int = tokens * policy.config.hidden_size * ACTIVATIONS_PER_INPUT
    if policy.takes_trees:
        pairs = sum(new * (length - new // 2) for length, new in paths if keeps_weights(policy.device, length))
        numbers += pairs * policy.config.num_attention_heads
    return numbers * policy.dtype.itemsize


@contextmanager
def saving_memory(policy: Policy, row: Row) -> Iterator[None]:
    """Recomputes the layers whose activations would not fit. If even their inputs would not, those wait on the host.

    Transformers' own switch works only in train mode, which also turns dropout on.
    """
    layers, budget = policy.layers, activation_budget(policy.device)
    one_input = len(row.tokens) * policy.config.hidden_size * policy.dtype.itemsize
    inputs = len(layers) * one_input

    def recomputed(forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with save_on_cpu(pin_memory=True) if inputs > budget else nullcontext():
            return checkpoint(partial(forward, **options), *args, use_reentrant=False)

    # The last layers are the ones to keep: backward frees them before it recomputes any other.
    kept = max(0, budget - inputs) // (layer_activations(policy, row) - one_input)
    if kept < len(layers) and not policy.caches_trees:
        kept = 0  # Only for plain attention is the estimate close enough to fill the budget by.
    layers = layers[: max(0, len(layers) - kept)] if torch.is_grad_enabled() else []
    for layer in layers:
        vars(layer)["forward"] = partial(recomputed, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def forward(policy: Policy, row: Row, nodes: Indices) -> Tensor:
    """The final hidden states of some nodes."""
    with saving_memory(policy, row):
        if policy.takes_trees:
            hidden = policy.tree_hidden(row.tokens, Tree([b for b in row.branches if b.new], policy.device))
        else:
            hidden = policy.hidden([row.tokens])[0]
    return hidden[policy.tensor(nodes)]


def filler(columns: tuple[str, ...] = ()) -> Row:
    """A row of no weight, for a rank that has none of its own but must take part in the others' pass."""
    example = Example(np.zeros(2, np.int64), np.ones(1, np.int64), dict.fromkeys((*columns, "weight"), np.zeros(1)))
    return Row([0], [Branch(np.zeros(1, np.int64), 1)], [example])


def backward(policy: Policy, reference: Policy | None, row: Row, loss: Sft | Dppo | Clipped | Value) -> Terms:
    """Adds the row's share of the gradient. Returns statistics per token, the loss already weighted."""
    nodes, node_of = np.unique(row.predictors(), return_inverse=True)
    columns = {name: np.concatenate([e.columns[name] for e in row.examples]) for name in row.examples[0].columns}
    columns |= {"token": np.concatenate([example.tokens[example.trained] for example in row.examples])}
    with torch.no_grad():
        frozen = forward(reference, row, nodes) if reference else None
    hidden = forward(policy, row, nodes)

    # The head runs backward chunk by chunk, up to these cuts, so that a long row's logits never exist at once.
    states = hidden.detach().requires_grad_()
    head = policy.head.weight.detach().requires_grad_(policy.head.weight.requires_grad)
    head.grad_dtype = torch.float32

    def terms_of(chunk: slice, lines: Tensor, given: dict[str, Tensor]) -> Terms:
        if isinstance(loss, Value):
            return value_terms(loss, policy.project(states[chunk], head)[lines, 0], given["values"], given["returns"])
        logits, chosen = policy.logits(states[chunk], head), (lines, given["token"])
        if isinstance(loss, Sft):
            return {"loss": -logits.log_softmax(-1)[chosen]}
        logprobs, anchor = (logits / loss.temperature).log_softmax(-1), None
        with torch.no_grad():
            entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs)[lines]
            if reference and frozen is not None:
                anchor = (reference.logits(frozen[chunk]) / loss.temperature).log_softmax(-1)[chosen]
        terms = policy_terms(loss, logprobs[chosen], given["logprobs"], given["advantage"], anchor)
        return terms | {"entropy": entropy}

    parts, size = [], LOGITS_PER_CHUNK // len(head)
    for start in range(0, len(nodes), size):
        here = (start <= node_of) & (node_of < start + size)
        given = {name: policy.tensor(values[here]) for name, values in columns.items()}
        terms = terms_of(slice(start, start + size), policy.tensor(node_of[here] - start), given)
        terms["loss"] = terms["loss"] * given["weight"]
        terms["loss"].sum().backward()
        parts.append({name: values.detach().double() for name, values in terms.items()})
    if reference:
        reference.release()
    if head.requires_grad:
        policy.head.weight.backward(head.grad)
        head.grad = None
    hidden.backward(states.grad)
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
