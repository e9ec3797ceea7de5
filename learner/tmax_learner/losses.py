"""The objectives, per token."""

from typing import NamedTuple

import torch
from torch import Tensor

from .protocol import Clipped, Dppo, Value

# "loss", and the statistics that are reported beside it.
Terms = dict[str, Tensor]


class Surrogate(NamedTuple):
    loss: Tensor
    kept: Tensor


def binary_divergence(kind: str, behaviour: Tensor, current: Tensor) -> Tensor:
    """How far two policies are apart on one question: the sampled token, or any other?"""
    mu, pi = behaviour.clamp(-30, 0).exp(), current.clamp(-30, 0).exp()
    if kind == "tv":
        return (mu - pi).abs()
    mu, pi = mu.clamp(1e-9, 1 - 1e-9), pi.clamp(1e-9, 1 - 1e-9)
    return mu * (mu / pi).log() + (1 - mu) * ((1 - mu) / (1 - pi)).log()


def dppo(settings: Dppo, current: Tensor, behaviour: Tensor, advantage: Tensor) -> Surrogate:
    """The policy gradient, less the tokens that are outside the trust region and would be pushed further out."""
    log_ratio = current - behaviour
    divergence = binary_divergence(settings.divergence, behaviour, current.detach())
    kept = ~((divergence > settings.threshold) & (advantage * log_ratio > 0))
    # Masked before exp, so that a dropped token's ratio cannot overflow into the gradient.
    return Surrogate(-advantage * log_ratio.where(kept, -torch.inf).exp(), kept)


def clipped(settings: Clipped, log_ratio: Tensor, advantage: Tensor) -> Surrogate:
    """`max(-A r, -A clamp(r))`, arranged so that a clipped ratio cannot overflow either."""
    ratio = log_ratio.detach().exp()
    bounded = ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high)
    kept = ~(advantage * (ratio - bounded) > 0)
    return Surrogate(-advantage * log_ratio.where(kept & (advantage != 0), bounded.log()).exp(), kept)


def kl_estimate(estimator: str, current: Tensor, reference: Tensor, log_ratio: Tensor) -> Tensor:
    distance = (current - reference).clamp(-40, 40)
    match estimator:
        case "k1":
            return distance
        case "k2":
            return distance.square() / 2
        case "k3":
            return torch.expm1(-distance) + distance
        case _:
            return log_ratio.exp() * distance


def policy_terms(
    settings: Dppo | Clipped, current: Tensor, behaviour: Tensor, advantage: Tensor, reference: Tensor | None = None
) -> Terms:
    # In float32, 1 - 1e-9 is 1 and the KL of a certain token is NaN. A missing logprob counts as +1, as in TMax.
    current, behaviour = current.double(), behaviour.double().nan_to_num(nan=1.0)
    log_ratio = current - behaviour
    if isinstance(settings, Dppo):
        loss, kept = dppo(settings, current, behaviour, advantage)
    else:
        loss, kept = clipped(settings, log_ratio, advantage)
    terms = {"loss": loss, "kept_fraction": kept, "logprob_diff_mean": log_ratio.abs()}
    if settings.kl and reference is not None:
        kl = kl_estimate(settings.kl.estimator, current, reference, log_ratio)
        terms |= {"loss": loss + settings.kl.coefficient * kl, "kl": kl}
    return terms


def value_terms(settings: Value, current: Tensor, old: Tensor, returns: Tensor) -> Terms:
    """Half the squared error, with nothing to gain from moving further than `value_clip` from the old value."""
    current = current.double()
    bounded = current.clamp(old - settings.value_clip, old + settings.value_clip)
    error, bounded_error = (current - returns).square(), (bounded - returns).square()
    kept = ~(bounded_error > error)
    return {"loss": error.where(kept, bounded_error) / 2, "kept_fraction": kept, "value_mean": current}
