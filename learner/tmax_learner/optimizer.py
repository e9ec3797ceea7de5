"""AdamW on float32 master weights: in bfloat16, an update of 1e-6 would round to nothing."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from .policy import Policy, load_model
from .protocol import TrainRequest

STATE_FILE = "optimizer.state"  # Not *.safetensors, which some loaders take for weights.


class Optimizer:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # Read again rather than cast up, because the folder may hold more precision than the policy kept.
        exact = policy.dtype == torch.float32
        self.master = policy.model if exact else load_model(policy.folder, torch.float32, policy.device)
        self.pairs = list(zip(policy.model.parameters(), self.master.parameters(), strict=True))
        for weight, _ in self.pairs:
            weight.grad_dtype = torch.float32
        self.adamw = torch.optim.AdamW(self.master.parameters(), fused=True)
        # Allocated now, so that running out of memory cannot interrupt an update.
        self.state: dict[str, torch.Tensor] = {}
        for name, master in self.master.named_parameters():
            moments = {key: torch.zeros_like(master) for key in ("exp_avg", "exp_avg_sq")}
            self.adamw.state[master] = {"step": master.new_zeros(()), **moments}
            self.state |= {f"{name}.{key}": value for key, value in self.adamw.state[master].items()}

    def gradient_norm(self) -> float:
        return torch.nn.utils.get_total_norm(weight.grad for weight, _ in self.pairs if weight.grad is not None).item()

    @torch.no_grad()
    def step(self, request: TrainRequest, gradient_norm: float) -> None:
        for weight, master in self.pairs:
            master.grad = weight.grad
        if gradient_norm > request.max_grad_norm:
            norm = torch.tensor(gradient_norm)
            torch.nn.utils.clip_grads_with_norm_(self.master.parameters(), request.max_grad_norm, norm)
        self.adamw.param_groups[0].update(lr=request.learning_rate, weight_decay=request.weight_decay)
        self.adamw.step()
        for weight, master in self.pairs:
            weight.copy_(master)

    def zero_grad(self) -> None:
        for weight, master in self.pairs:
            weight.grad = master.grad = None

    def save(self, folder: Path) -> None:
        save_file(self.state, folder / STATE_FILE)

    def restore(self) -> None:
        with safe_open(self.policy.folder / STATE_FILE, framework="pt") as saved:
            for key, value in self.state.items():
                value.copy_(saved.get_tensor(key))
