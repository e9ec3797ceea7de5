import json
import shutil

import pytest
import torch
from support import (
    DPPO,
    LORA,
    SFT,
    VALUE,
    branching_batch,
    flat,
    learner_logprobs,
    random_tokens,
    reference_logprobs,
    save,
    train,
)
from tiny_model import write_model
from transformers import AutoModelForImageTextToText

from tmax_learner import checkpoint
from tmax_learner.checkpoint import read_tensors
from tmax_learner.policy import load_model


@pytest.mark.parametrize("lora", [None, LORA | {"dropout": 0.3}], ids=["full", "lora"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_resuming_equals_an_unbroken_run(start, precision, lora):
    def go_on(learner, seed):
        for loss in (SFT, VALUE, DPPO):
            train(learner, branching_batch(seed), loss)
        return flat(learner.trainer.optimizer.masters + learner.trainer.critic.masters)

    unbroken = start("tied_and_scaled", precision, lora=lora, critic=True)
    go_on(unbroken, 0)
    folder = save(unbroken, optimizer=True)
    resumed, restarted = (start(folder, precision, lora=lora, critic=True, resume=resume) for resume in (True, False))
    assert (resumed.status()["updates"], restarted.status()["updates"]) == (3, 0)
    with pytest.raises(ValueError, match="it was saved with"):
        start(folder, precision, lora=LORA | {"alpha": 1}, critic=True, resume=True)
    shutil.rmtree(folder)

    expected = go_on(unbroken, 1)
    # CUDA's backward adds in no fixed order.
    assert (go_on(resumed, 1) - expected).abs().mean() <= (2e-5 if torch.cuda.is_available() else 0)
    assert (go_on(restarted, 1) - expected).abs().mean() > 1e-4
    assert (save(resumed) / "tokenizer.json").exists()


def test_a_lora_checkpoint_is_a_plain_model_that_differs_only_in_its_targets(start):
    learner, tokens = start("qwen3", lora=LORA | {"targets": ["v_proj", "up_proj"]}), random_tokens(12, 0)
    train(learner, branching_batch(), learning_rate=1e-2)
    folder = save(learner, optimizer=True)
    shutil.rmtree(folder / checkpoint.STATE_FOLDER)
    before, after = read_tensors(learner.policy.options.model), read_tensors(folder)
    assert before.keys() == after.keys()
    assert {key.split(".")[-2] for key in before if not before[key].equal(after[key])} == {"v_proj", "up_proj"}
    expected = learner_logprobs(learner, tokens)
    assert reference_logprobs(load_model(folder, "auto"), tokens).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_qwen35_keeps_the_layout_of_its_release(start, precision, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHARD_BYTES", 10_000)
    learner, tokens = start("wrapped qwen3.5"), random_tokens(12, 0)
    train(learner, branching_batch(), learning_rate=1e-2)
    source, folder = learner.policy.options.model, save(learner, precision=precision)
    before, after = read_tensors(source), read_tensors(folder)
    assert before.keys() == after.keys()
    assert all(before[key].equal(after[key]) == key.startswith("model.visual.") for key in before)
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert (folder / "preprocessor_config.json").exists()
    assert json.loads((folder / "config.json").read_text())["architectures"] == ["Qwen3_5ForConditionalGeneration"]

    whole, report = AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    assert whole.dtype == start(folder, precision).policy.dtype == after["lm_head.weight"].dtype
    expected = pytest.approx(learner_logprobs(learner, tokens), abs=1e-4 if precision == "float32" else 0.2)
    assert reference_logprobs(whole, tokens).tolist() == expected


def test_buffers_and_weights_that_loading_converts_are_saved_as_they_came(start, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHARD_BYTES", 10_000)
    write_model(tmp_path, "glm4_moe", n_routed_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
    before, after = read_tensors(tmp_path), read_tensors(save(start(tmp_path)))
    assert any(key.endswith("e_score_correction_bias") for key in before)
    torch.testing.assert_close(after, before, rtol=0, atol=0)
