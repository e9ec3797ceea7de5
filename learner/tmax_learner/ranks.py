"""The processes that `torchrun` starts, and how they share a model. Without it there is one, and nothing is sent."""

import os
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .failures import refusal_for
from .protocol import Refusal

T = TypeVar("T")

# Clusters set RANK and WORLD_SIZE for their own purposes too.
_launched = os.environ if "TORCHELASTIC_RUN_ID" in os.environ else {}
RANK = int(_launched.get("RANK", 0))
COUNT = int(_launched.get("WORLD_SIZE", 1))
DEVICE = torch.device(f"cuda:{_launched.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
# A lone process on a CPU keeps its large buffers: making them anew at each step fragments the heap without end.
KEEPS_BUFFERS = COUNT == 1 and DEVICE.type == "cpu"

# Messages go apart from tensors: ranks wait for the next one for hours, which NCCL's watchdog would take for a hang.
_messages: Any = None


def join() -> None:
    global _messages
    if COUNT == 1:
        return
    if os.environ.get("LOCAL_WORLD_SIZE") == str(COUNT) and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    backend = "nccl" if DEVICE.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=own_store(), rank=RANK, world_size=COUNT, timeout=timedelta(hours=1))
    _messages = dist.new_group(backend="gloo", timeout=timedelta(days=365))


def own_store() -> Any:
    """Where ranks meet, unless `torchrun` has a store for them. One that PyTorch opens listens on every address."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return None
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    listener = socket.create_server(address).detach() if RANK == 0 else None
    return dist.TCPStore(*address, COUNT, is_master=RANK == 0, master_listen_fd=listener)  # type: ignore[attr-defined]


def broadcast(value: Any = None) -> Any:
    """Rank 0's value."""
    box = [value]
    if COUNT > 1:
        dist.broadcast_object_list(box, src=0, group=_messages)
    return box[0]


def gather(value: T) -> list[T]:
    """Every rank's value."""
    values = [value] * COUNT
    if COUNT > 1:
        dist.all_gather_object(values, value, group=_messages)
    return values


def together(work: Callable[[], T]) -> T:
    """Does work on files. If it fails on any rank it fails on all, so that they stay in step."""
    failure = None
    try:
        result = work()
    except Exception as error:
        refusal = refusal_for(error)
        failure = refusal.status, str(refusal)
    if first := next(filter(None, gather(failure)), None):
        raise Refusal(*first)
    return result


def shard(root: nn.Module, layers: list[nn.Module], dtype: torch.dtype) -> None:
    """FSDP2. Weights leave their memory-mapped file a layer at a time, so no rank ever holds them all."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(DEVICE.type, (COUNT,))
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for module in (*layers, root):
        for weight in module.parameters():
            if not is_sharded(weight):
                weight.data = weight.data.to(DEVICE, torch.float32 if weight.requires_grad else dtype)
        # The head belongs to the root and is used after its forward pass, so the root stays gathered.
        unit: Any = fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=module is not root)
        # Tokens are weighted for the whole batch already, so gradients add up.
        unit.set_gradient_divide_factor(1)
        unit.set_force_sum_reduction_for_comms(True)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def whole(tensor: Any) -> Tensor:
    gathered: Tensor = tensor.detach().full_tensor() if is_sharded(tensor) else tensor.detach()
    return gathered


@torch.no_grad()
def fill(target: Any, source: Tensor) -> None:
    """Copies a whole tensor into this rank's part of it."""
    if is_sharded(target):
        rows = -(-len(source) // COUNT)
        target, source = target.to_local(), source[RANK * rows : (RANK + 1) * rows]
    if source.numel():
        target.copy_(source)
