"""AdamW on float32 master weights: in bfloat16, an update of 1e-6 would round to nothing."""

import torch
from torch import Tensor

from .policy import Policy, load_model
from .protocol import TrainRequest
from .ranks import KEEPS_BUFFERS, whole


def master_weights(policy: Policy) -> dict[str, Tensor]:
    """Every weight and saved buffer, as exactly as it is known. FSDP's shards are float32 already."""
    weights: dict[str, Tensor] = dict(policy.model.named_parameters())
    rounded = {name: w for name, w in weights.items() if w.requires_grad and w.dtype != torch.float32}
    # Read again rather than cast up, because the folder may hold more precision than the policy kept.
    reread = rounded and not policy.options.lora
    stored = dict(load_model(policy.options.model, "auto").named_parameters()) if reread else {}
    for name, weight in rounded.items():
        source = stored[name] if name in stored and stored[name].shape == weight.shape else weight
        weights[name] = source.detach().to(policy.device, torch.float32, copy=True)
    saved = policy.model.state_dict()
    return weights | {name: buffer for name, buffer in policy.model.named_buffers() if name in saved}


class Optimizer:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.weights = master_weights(policy)
        trained = {name: weight for name, weight in policy.model.named_parameters() if weight.requires_grad}
        self.masters = [self.weights[name] for name in trained]
        self.copies = [(w, master) for w, master in zip(trained.values(), self.masters, strict=True) if w is not master]
        for weight, _ in self.copies:
            weight.grad_dtype = torch.float32
        for weight in trained.values() if KEEPS_BUFFERS else ():
            weight.grad = torch.zeros_like(weight, dtype=torch.float32)
        self.adamw = torch.optim.AdamW(self.masters, fused=True)
        # Allocated now, so that running out of memory cannot interrupt an update.
        self.moments: dict[str, Tensor] = {}
        for name, master in zip(trained, self.masters, strict=True):
            moments = {key: torch.zeros_like(master) for key in ("exp_avg", "exp_avg_sq")}
            self.adamw.state[master] = {"step": torch.zeros((), device=policy.device), **moments}
            self.moments |= {f"{name}.{key}": value for key, value in self.adamw.state[master].items()}

    def gradient_norm(self) -> float:
        self._collect()
        gradients = [master.grad for master in self.masters if master.grad is not None]
        return whole(torch.nn.utils.get_total_norm(gradients)).item()

    def step(self, request: TrainRequest, gradient_norm: float) -> None:
        if gradient_norm > request.max_grad_norm:
            torch.nn.utils.clip_grads_with_norm_(self.masters, request.max_grad_norm, torch.tensor(gradient_norm))
        self.adamw.param_groups[0].update(lr=request.learning_rate, weight_decay=request.weight_decay)
        self.adamw.step()
        self.publish()

    @torch.no_grad()
    def publish(self) -> None:
        for weight, master in self.copies:
            weight.copy_(master)

    def zero_grad(self) -> None:
        self._collect()
        self.adamw.zero_grad(set_to_none=not KEEPS_BUFFERS)
        for weight, master in self.copies:
            weight.grad = master.grad

    def _collect(self) -> None:
        for weight, master in self.copies:
            master.grad = weight.grad
