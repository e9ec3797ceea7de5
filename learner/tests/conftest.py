import os
from functools import cache

import pytest
import torch
from support import DIGEST
from tiny_model import write_model, write_wrapped_model

from tmax_learner.learner import Learner
from tmax_learner.policy import load_model
from tmax_learner.protocol import Options

HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
ARCHITECTURES = {
    "llama": ("llama", {"attention_dropout": 0.5}),
    "tied_and_scaled": ("granite", {"tie_word_embeddings": True, "logits_scaling": 2.0, "attention_multiplier": 0.1}),
    "sliding_window": ("gemma3_text", {"sliding_window": 8, "final_logit_softcapping": 3.0}),
    "qwen3": ("qwen3", {}),
    "qwen3.5": ("qwen3_5_text", HYBRID),
}

os.environ["TMAX_TOKEN_SHA256"] = DIGEST
torch.set_num_threads(1)  # Tiny tensors gain nothing from threads, and lose much on a busy machine.


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    @cache
    def write(architecture="llama"):
        if architecture == "wrapped qwen3.5":
            return write_wrapped_model(tmp_path_factory.mktemp("wrapped"), initializer_range=0.1, **HYBRID)
        model_type, settings = ARCHITECTURES[architecture]
        # Large weights make a token's logprob depend visibly on its context.
        return write_model(tmp_path_factory.mktemp(architecture), model_type, initializer_range=0.1, **settings)

    return write


@pytest.fixture
def start(folder_of):
    def start(model="llama", precision="float32", **options):
        return Learner(
            Options(model=folder_of(model) if isinstance(model, str) else model, precision=precision, **options)
        )

    return start


@pytest.fixture
def stock():
    return lambda learner: load_model(learner.policy.options.model, torch.float32).to(learner.policy.device)


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param
