from functools import cache

import pytest
import torch
from tiny_model import write_model

from tmax_learner.learner import Learner
from tmax_learner.policy import Policy, load_model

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
    "hybrid": ("qwen3_5_text", HYBRID),
}

torch.set_num_threads(1)  # Tiny tensors gain nothing from threads, and lose much on a busy machine.


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    @cache
    def write(architecture="llama"):
        model_type, settings = ARCHITECTURES[architecture]
        # Large weights make a token's logprob depend visibly on its context.
        return write_model(tmp_path_factory.mktemp(architecture), model_type, initializer_range=0.1, **settings)

    return write


@pytest.fixture
def start(folder_of):
    return lambda architecture="llama", precision="float32": Learner(
        Policy(folder_of(architecture), precision), seed=0, resume=False
    )


@pytest.fixture
def stock():
    return lambda learner: load_model(learner.policy.folder, torch.float32, learner.policy.device)


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param
