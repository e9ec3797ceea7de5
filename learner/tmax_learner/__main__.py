"""The process: its arguments and its lifetime."""

import argparse
import ctypes
import gc
import json
import os
import platform
import socket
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
        # Aligning a tensor leaves slivers beside it, which in the fast bins would keep free space from merging.
        largest_fast_bin = 1
        ctypes.CDLL(None).mallopt(largest_fast_bin, 0)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tmax_learner", description="Samples from a causal LM and trains it.")
    add = parser.add_argument
    add("--model", type=Path, required=True, help="a local Hugging Face folder")
    add("--precision", choices=["auto", "bfloat16", "float32"], default="auto")
    add("--resume", action="store_true", help="also load the optimiser state from the folder")
    add("--seed", type=int, default=0, help="seeds LoRA, and the completions that bring no seed")
    add("--no-fp32-head", dest="fp32_head", action="store_false", help="round logits to the model's precision")
    add("--lora", type=json.loads, metavar="JSON", help="rank, alpha, dropout and optionally targets")
    add("--reference", type=Path, help="the folder of the frozen model that a KL penalty refers to")
    add("--critic", action="store_true", help="keep a critic, which starts from the model's weights")
    add("--row-tokens", type=int, help="the most tokens that one pass packs together")
    add("--host", default="127.0.0.1")
    add("--ready-file", type=Path, required=True, help="gets the address, once it listens")
    return parser


def main() -> None:
    parser = argument_parser()
    args = parser.parse_args()
    if "TMAX_TOKEN_SHA256" not in os.environ:
        parser.error("TMAX_TOKEN_SHA256 is not set")
    threading.Thread(target=exit_with_parent, daemon=True).start()
    tune_runtime()

    # These imports take seconds, so they follow the watchdog. They make many objects and no garbage.
    gc.disable()
    from . import ranks
    from .learner import Learner
    from .protocol import Options
    from .server import serve

    ranks.join()
    try:
        learner = Learner(Options(**{name: getattr(args, name) for name in Options.model_fields}))
    except Exception as error:  # Each file format and architecture fails with an error class of its own.
        print(f"cannot load the model in {args.model}: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
        os._exit(2)
    gc.freeze()
    gc.enable()
    ranks.gather("loaded")

    if ranks.RANK > 0:
        learner.follow()
    host = socket.gethostname() if args.host == "0.0.0.0" else args.host
    draft = Path(f"{args.ready_file}.draft")
    ready = {"host": host, "port": serve(learner, args.host), "warnings": learner.warnings}
    draft.write_text(json.dumps(ready | learner.status()))
    draft.rename(args.ready_file)
    learner.run()


if __name__ == "__main__":
    main()
