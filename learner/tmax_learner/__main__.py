"""The process: its arguments, its lifetime and its one line of stdout."""

import argparse
import ctypes
import gc
import json
import os
import platform
import sys
import threading
from pathlib import Path


def exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)


def tune_runtime() -> None:
    """Settings that PyTorch and Transformers read once, on import."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Rows differ in length, which fragments fixed-size GPU segments.
    os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages: far fewer faults on first touch.
    # Long enough to bridge two operations, short enough to give up a core that another program wants.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors in the heap: mapping them afresh costs a page fault per 4 KiB, on every step.
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tmax_learner", description="Samples from a causal LM and trains it.")
    parser.add_argument("--model", type=Path, required=True, help="a local Hugging Face folder")
    parser.add_argument("--precision", choices=["auto", "bfloat16", "float32"], default="auto")
    parser.add_argument("--seed", type=int, default=0, help="seeds the requests that bring no seed")
    parser.add_argument("--resume", action="store_true", help="also load the optimiser state from the folder")
    args = parser.parse_args()
    token = os.environ.get("TMAX_LEARNER_TOKEN") or parser.error("TMAX_LEARNER_TOKEN is not set")

    threading.Thread(target=exit_with_parent, daemon=True).start()
    stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints cannot be mistaken for the ready line.
    tune_runtime()

    # These imports take seconds, so they follow the watchdog. They make many objects and no garbage.
    gc.disable()
    from .learner import Learner
    from .policy import Policy
    from .server import serve

    try:
        policy = Policy(args.model, args.precision)
        learner = Learner(policy, args.seed, args.resume)
    except Exception as error:  # Each file format and architecture fails with an error class of its own.
        parser.exit(2, f"cannot load the model in {args.model}: {' '.join(str(error).split())}\n")
    gc.freeze()
    gc.enable()

    ready = {"port": serve(learner, token), "device": policy.device.type, "precision": policy.precision}
    print(json.dumps(ready), file=stdout, flush=True)
    learner.run()


if __name__ == "__main__":
    main()
