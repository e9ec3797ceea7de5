"""Shares the CPU with other programs, such as the sandboxes."""

import os
import time
from itertools import islice
from pathlib import Path

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

STAT = Path("/proc/stat")
WINDOW_SECONDS = 0.2


def available_seconds() -> float:
    """CPU time so far that other programs did not take: ours, and that of our cores when idle or waiting on disk."""
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = map(str.split, STAT.read_text().splitlines())
    ticks = sum(int(fields[4]) + int(fields[5]) for fields in lines if fields[0] in names)
    return ticks / os.sysconf("SC_CLK_TCK") + time.process_time()


def share_cores(model: torch.nn.Module) -> None:
    """Runs the model on as many threads as there are free cores.

    Every operation waits for its slowest thread, so a thread without a core costs far more than one thread fewer.
    """
    if "OMP_NUM_THREADS" in os.environ or not STAT.exists():
        return
    most, then, available = torch.get_num_threads(), time.monotonic(), available_seconds()

    def adapt(*_: object) -> None:
        nonlocal then, available
        if (elapsed := time.monotonic() - then) > WINDOW_SECONDS:
            before, then, available = available, time.monotonic(), available_seconds()
            threads = min(most, max(1, most // 4, round((available - before) / elapsed)))
            if threads != torch.get_num_threads():  # Setting it empties the cache of compiled kernels.
                torch.set_num_threads(threads)

    # Load comes and goes within one step, so look again at each layer, forward and backward.
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.register_forward_pre_hook(adapt)
            for weight in islice((weight for weight in layer.parameters() if weight.requires_grad), 1):
                weight.register_hook(adapt)
