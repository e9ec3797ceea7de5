"""SFT tokens per second beside Transformers' `Trainer`, on the same batches: `python bench_stock.py MODEL`."""

import argparse
import gc
import json
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

from tmax_learner.__main__ import tune_runtime

tune_runtime()  # For both sides.

import torch  # noqa: E402
import transformers  # noqa: E402

from tmax_learner.learner import Learner  # noqa: E402
from tmax_learner.policy import dtype_of  # noqa: E402
from tmax_learner.protocol import Options, TrainRequest  # noqa: E402

# By characters, in 100 published trajectories of TMax 9B on Terminal-Bench 2.0.
PROMPT_SHARE, TRAINED_SHARE, TURNS, LOG_LENGTH_STD = 0.03, 0.72, 29, 0.65
SETTINGS = {"learning_rate": 1e-6, "weight_decay": 0.0, "max_grad_norm": 1.0}


def draw_group(random, vocabulary, args):
    prompt, group = random.choices(range(vocabulary), k=max(1, round(args.tokens * PROMPT_SHARE))), []
    for _ in range(args.group):
        length = max(TURNS, round(args.tokens * random.lognormvariate(0, LOG_LENGTH_STD)))
        mask = [int(place * TURNS / length % 1 < TRAINED_SHARE) for place in range(length)]
        group.append({"tokens": prompt + random.choices(range(vocabulary), k=length), "mask": [0] * len(prompt) + mask})
    return group


def ours(options, batches, scratch):
    learner, steps = Learner(options), []
    for update, batch in enumerate(batches, 1):
        started, file = time.perf_counter(), scratch / "batch.jsonl"
        file.write_text("".join(f"{json.dumps(sequence)}\n" for sequence in batch))
        request = TrainRequest(batch=file, update=update, loss={"kind": "sft", "reduction": "token"}, **SETTINGS)
        steps.append((learner.train(request)["loss"], time.perf_counter() - started))
    return steps


def stock(options, batches, scratch):
    """Mixed precision, fused AdamW and one sequence per pass, so that nothing is padded."""
    steps, clock = [], []

    class Timer(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            clock.append(time.perf_counter())

        def on_log(self, *_, logs, **__):
            if "loss" in logs:
                steps.append((logs["loss"], time.perf_counter() - clock[-1]))

    rows = [
        {"input_ids": s["tokens"], "labels": [t if m else -100 for t, m in zip(s["tokens"], s["mask"], strict=True)]}
        for batch in batches
        for s in batch
    ]
    arguments = transformers.TrainingArguments(
        scratch,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=len(batches[0]),
        max_steps=len(batches),
        train_sampling_strategy="sequential",
        bf16=dtype_of(options) == torch.bfloat16,
        use_cpu=not torch.cuda.is_available(),
        optim="adamw_torch_fused",
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        **SETTINGS,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Timer()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("--tokens", type=int, default=256, help="the median length of a trajectory")
    parser.add_argument("--group", type=int, default=8, help="trajectories per step, which share a prompt")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--fp32-head", action="store_true", help="the learner's default, which Trainer lacks")
    args, random = parser.parse_args(), Random(0)
    vocabulary = transformers.AutoConfig.from_pretrained(args.model).get_text_config().vocab_size
    batches = [draw_group(random, vocabulary, args) for _ in range(1 + args.steps)]  # The first warms up.
    options, times = Options(model=args.model, fp32_head=args.fp32_head), []
    for trainer in (ours, stock):
        with tempfile.TemporaryDirectory() as scratch:
            losses, seconds = zip(*trainer(options, batches, Path(scratch)), strict=True)
        gc.collect()
        times.append(sum(seconds[1:]))
        rates = [round(sum(len(s["tokens"]) for s in b) / t) for b, t in zip(batches[1:], seconds[1:], strict=True)]
        spread = {"tokens_per_s": median(rates), "range": [min(rates), max(rates)]}
        print(json.dumps({"trainer": trainer.__name__, **spread, "last_loss": round(losses[-1], 3)}), flush=True)
    print(json.dumps({"times_as_fast": round(times[1] / times[0], 2)}))
