"""The last projection, to float32 logits at the cost of bfloat16 ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Float32Projection(torch.autograd.Function):
    """`hidden @ weight.T` without rounding the result to bfloat16, which moves a logit of 20 by up to 0.06."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        if weight.dtype == torch.float32:
            return hidden @ weight.T
        if weight.is_cuda:
            return torch.mm(hidden, weight.T, out_dtype=torch.float32)
        # The CPU has no `out_dtype`, but it accumulates in float32: a second product recovers what rounding lost.
        rounded = hidden @ weight.T
        return rounded.float().add_(torch.addmm(rounded, hidden, weight.T, beta=-1))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden, weight = ctx.saved_tensors
        grad = grads[0].to(weight.dtype)
        return grad @ weight, grad.T @ hidden if ctx.needs_input_grad[1] else None


project: Callable[[Tensor, Tensor], Tensor] = Float32Projection.apply
