"""The DPPO objective, per token."""

from typing import NamedTuple

import torch
from torch import Tensor

from .protocol import Dppo


class DppoTerms(NamedTuple):
    loss: Tensor
    kept: Tensor
    divergence: Tensor
    log_ratio: Tensor


def binary_divergence(kind: str, behaviour: Tensor, current: Tensor) -> Tensor:
    """How far two policies are apart on one question: the sampled token, or any other?"""
    mu, pi = behaviour.clamp(-30, 0).exp(), current.clamp(-30, 0).exp()
    if kind == "tv":
        return (mu - pi).abs()
    mu, pi = mu.clamp(1e-9, 1 - 1e-9), pi.clamp(1e-9, 1 - 1e-9)
    return mu * (mu / pi).log() + (1 - mu) * ((1 - mu) / (1 - pi)).log()


def dppo(settings: Dppo, current: Tensor, behaviour: Tensor, advantage: Tensor) -> DppoTerms:
    """The policy gradient, less the tokens that are outside the trust region and would be pushed further out."""
    # In float32, 1 - 1e-9 is 1 and the KL of a certain token is NaN. A missing logprob counts as +1, as in TMax.
    current, behaviour = current.double(), behaviour.double().nan_to_num(nan=1.0)
    log_ratio = current - behaviour
    divergence = binary_divergence(settings.divergence, behaviour, current.detach())
    kept = ~((divergence > settings.threshold) & (advantage * log_ratio > 0))
    # Masked before exp, so that a dropped token's ratio cannot overflow into the gradient.
    loss = -advantage * log_ratio.where(kept, -torch.inf).exp()
    return DppoTerms(loss, kept, divergence, log_ratio.detach())
