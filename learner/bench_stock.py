"""SFT steps beside Transformers' `Trainer`, in turn and on the same batches. `npm run bench -- learner` runs it."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from random import Random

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
    learner = Learner(options)
    for update, batch in enumerate(batches, 1):
        started, file = time.perf_counter(), scratch / "batch.jsonl"
        file.write_text("".join(f"{json.dumps(sequence)}\n" for sequence in batch))
        request = TrainRequest(batch=file, update=update, loss={"kind": "sft", "reduction": "token"}, **SETTINGS)
        yield learner.train(request) | {"seconds": time.perf_counter() - started}


def stock(options, batches, scratch, on_step):
    """Mixed precision, fused AdamW and one sequence per pass, so that nothing is padded."""
    clock = []

    class Timer(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            clock.append(time.perf_counter())

        def on_log(self, *_, logs, **__):
            if "loss" in logs:
                on_step({"loss": logs["loss"], "seconds": time.perf_counter() - clock[-1]})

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
    attention = "sdpa" if torch.cuda.is_available() else "eager"  # The faster on each.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, attn_implementation=attention
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Timer()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("tokens", type=int, help="the median length of a trajectory")
    parser.add_argument("group", type=int, help="trajectories per step, which share a prompt")
    parser.add_argument("steps", type=int)
    args, random = parser.parse_args(), Random(0)
    vocabulary = transformers.AutoConfig.from_pretrained(args.model).get_text_config().vocab_size
    batches = [draw_group(random, vocabulary, args) for _ in range(args.steps)]
    options = Options(model=args.model, fp32_head=False)  # Trainer has no float32 head.
    with tempfile.TemporaryDirectory() as scratch:
        own = ours(options, batches, Path(scratch))
        stock(options, batches, scratch, lambda step: print(json.dumps({"stock": step, "ours": next(own)}), flush=True))
