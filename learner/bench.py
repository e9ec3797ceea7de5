"""Training and sampling speed on random tokens, one JSON line per workload: `python bench.py MODEL --train 8x100`."""

import argparse
import json
import tempfile
import threading
import time
from pathlib import Path
from random import Random
from statistics import median

from tmax_learner.__main__ import tune_runtime

tune_runtime()

import torch  # noqa: E402
from transformers import AutoModelForCausalLM, Qwen3Config  # noqa: E402

from tmax_learner.learner import Learner  # noqa: E402
from tmax_learner.protocol import CompletionRequest, Options, TrainRequest  # noqa: E402

RANDOM_MODEL = "random-1.7b"
random = Random(0)


def write_random_model(folder):
    """The shape of Qwen3-1.7B, with a longer context."""
    shape = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "num_attention_heads": 16}
    config = Qwen3Config(**shape, num_key_value_heads=8, max_position_embeddings=2**17, tie_word_embeddings=True)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def sequences(learner, count, length, shared):
    def draw(size):
        return random.choices(range(learner.policy.vocabulary), k=size)

    prefix = draw(shared)
    return [prefix + draw(length - shared) for _ in range(count)]


def train(learner, count, length, shared):
    trained = length * 3 // 10
    mask = [0] * (length - trained) + [1] * trained
    batch = [{"tokens": tokens, "mask": mask} for tokens in sequences(learner, count, length, shared)]
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{json.dumps(sequence)}\n" for sequence in batch)
        file.flush()
        settings = {
            "loss": {"kind": "sft", "reduction": "token"},
            "learning_rate": 1e-6,
            "weight_decay": 0,
            "max_grad_norm": 1,
        }
        request = TrainRequest(batch=file.name, update=learner.status()["updates"] + 1, **settings)
        return learner.submit(Learner.train, request).result()["tokens"]


def sample(learner, count, length, generated, shared):
    prompts = sequences(learner, count, length, shared)
    replies = [learner.complete(CompletionRequest(prompt=prompt, max_tokens=generated)) for prompt in prompts]
    return sum(reply.result()["usage"]["completion_tokens"] for reply in replies)


def measure(learner, work, shape, args):
    rates, on_gpu = [], learner.policy.device.type == "cuda"
    for _ in range(1 + args.repeats):  # The first run warms up.
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        rates.append(work(learner, *map(int, shape.split("x")), args.shared) / (time.perf_counter() - started))
    memory = {"peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1)} if on_gpu else {}
    print(json.dumps({work.__name__: shape, "tokens_per_s": round(median(rates[1:])), **memory}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"a Hugging Face folder, or {RANDOM_MODEL}")
    parser.add_argument("--train", nargs="*", default=[], metavar="COUNTxLENGTH", help="SFT on the last 30%% of each")
    parser.add_argument("--sample", nargs="*", default=[], metavar="COUNTxPROMPTxGENERATED", help="includes prefill")
    parser.add_argument("--shared", type=int, default=30, help="leading tokens that all sequences share")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_random_model(Path(scratch)) if args.model == RANDOM_MODEL else Path(args.model)
        learner = Learner(Options(model=folder))
        threading.Thread(target=learner.run, daemon=True).start()
        for work, shapes in ((sample, args.sample), (train, args.train)):
            for shape in shapes:
                measure(learner, work, shape, args)
