"""Requests to send, and stock Transformers as the reference to compare with."""

import hashlib
import json
import tempfile
from pathlib import Path
from random import Random

import torch
from tiny_model import VOCABULARY

from tmax_learner.protocol import CompletionRequest, SaveRequest, TrainRequest

TOKEN = "test-token"
DIGEST = hashlib.sha256(TOKEN.encode()).hexdigest()
SFT = {"kind": "sft", "reduction": "token"}
DPPO = {"kind": "dppo", "reduction": "token", "divergence": "tv", "threshold": 0.1, "temperature": 0.7}
PPO = {"kind": "ppo", "reduction": "sequence", "clip_low": 0.2, "clip_high": 0.28, "temperature": 0.7}
VALUE = {"kind": "value", "reduction": "sequence", "value_clip": 0.2}
KL = {"kl": {"coefficient": 0.5, "estimator": "k3"}}
LORA = {"rank": 3, "alpha": 12, "dropout": 0}

scratch = tempfile.TemporaryDirectory()


def random_tokens(count, seed):
    return Random(seed).choices(range(VOCABULARY), k=count)


def batch_file(sequences):
    with tempfile.NamedTemporaryFile("w", dir=scratch.name, delete=False) as file:
        file.writelines(f"{json.dumps(sequence)}\n" for sequence in sequences)
    return file.name


def train_body(sequences, loss=SFT, **settings):
    defaults = {"update": 1, "learning_rate": 1e-3, "weight_decay": 0.01, "max_grad_norm": 1.0}
    return {"loss": loss, "batch": batch_file(sequences), **defaults, **settings}


def train(learner, sequences, loss=SFT, **settings):
    return learner.train(
        TrainRequest(**train_body(sequences, loss, update=learner.status()["updates"] + 1, **settings))
    )


def save(learner, optimizer=False, **settings):
    folder = Path(tempfile.mkdtemp(dir=scratch.name))
    learner.save(SaveRequest(dir=folder, optimizer=optimizer, **settings))
    return folder


def flat(tensors):
    return torch.cat([tensor.detach().flatten().float().cpu() for tensor in tensors])


def branching_batch(seed=0):
    """Sequences that share a prefix, repeat, end inside one another, or share nothing."""
    random, stem = Random(seed), random_tokens(20, seed)
    long = stem + random_tokens(25, seed + 1)
    batch = [long, long, long[:30], long[:31], stem + random_tokens(9, seed + 2), random_tokens(17, seed + 3), [1, 2]]
    return [
        {
            "tokens": tokens,
            "mask": [0, *random.choices([0, 1], k=len(tokens) - 2), 1],
            "logprobs": [-random.expovariate(0.4) for _ in tokens],
            "advantage": random.uniform(-1, 1) if len(tokens) % 2 else [random.uniform(-1, 1) for _ in tokens],
            "values": [random.uniform(-0.5, 0.5) for _ in tokens],
            "returns": [random.random() for _ in tokens],
        }
        for tokens in batch
    ]


def reference_logprobs(model, tokens, temperature=1.0):
    """The logprob of each token after the first, with no cache, batch or tree."""
    ids = torch.tensor(tokens, device=model.device)
    logits = model(input_ids=ids[None], use_cache=False).logits[0, :-1]
    return (logits / temperature).log_softmax(-1).gather(-1, ids[1:, None])[:, 0]


def rollout(prompt, choice, advantage=1.0):
    return {
        "tokens": prompt + choice["token_ids"],
        "mask": [0] * len(prompt) + [1] * len(choice["token_ids"]),
        "logprobs": [None] * len(prompt) + choice["logprobs"]["token_logprobs"],
        "advantage": advantage,
    }


def submit(learner, prompt, **settings):
    reply = learner.complete(CompletionRequest(prompt=prompt, **settings))
    learner.jobs.get()()
    return reply


def finish(learner, *replies):
    while not all(reply.done() for reply in replies):
        learner.sampler.step()
    return [reply.result()["choices"][0] for reply in replies]


def learner_logprobs(learner, tokens):
    """The same, from the learner's own model."""
    logprobs = learner.policy.logits(learner.policy.hidden([tokens])[0, :-1]).log_softmax(-1)
    return logprobs[range(len(logprobs)), tokens[1:]].tolist()
