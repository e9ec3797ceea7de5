import pytest
import torch
from support import DPPO, SFT, branching_batch, random_tokens, reference_logprobs, train_body, wait

from tmax_learner import trainer
from tmax_learner.head import project
from tmax_learner.learner import Learner
from tmax_learner.losses import dppo
from tmax_learner.packing import pack
from tmax_learner.policy import Policy, load_model
from tmax_learner.protocol import Dppo, Refusal, SaveRequest, Sequence, TrainRequest


def train(learner, sequences, loss=SFT, **settings):
    return wait(learner, learner.train(TrainRequest(**train_body(sequences, loss, **settings))))


def reference_loss(model, sequences, loss):
    losses = []
    for sequence in sequences:
        current = reference_logprobs(model, sequence["tokens"], loss.get("temperature", 1))
        behaviour, advantage = current.new_tensor(sequence["logprobs"][1:]), current.new_tensor(sequence["advantage"])
        per_token = -current if loss is SFT else dppo(Dppo(**loss), current, behaviour, advantage).loss
        losses.append(per_token[current.new_tensor(sequence["mask"][1:]).bool()])
    return torch.cat(losses).mean()


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def gradient_of_step(learner, sequences, loss):
    seen = []
    learner.optimizer.adamw.register_step_pre_hook(lambda *_: seen.append(gradient(learner.optimizer.master)))
    return train(learner, sequences, loss, max_grad_norm=1e9), seen[0]


@pytest.mark.parametrize("loss", [SFT, DPPO], ids=["sft", "dppo"])
@pytest.mark.parametrize("row_tokens", [1024, 35], ids=["one row", "split, recomputed and chunked"])
def test_packed_gradients_equal_unpacked_ones(start, stock, architecture, loss, row_tokens, monkeypatch):
    learner, batch = start(architecture), branching_batch()
    assert learner.policy.takes_trees == (architecture in ("llama", "tied_and_scaled"))
    learner.policy.row_tokens = row_tokens
    monkeypatch.setattr(trainer, "LOGITS_PER_CHUNK", learner.policy.vocabulary * row_tokens // 5)
    model = stock(learner)
    expected = reference_loss(model, batch, loss)
    expected.backward()

    metrics, actual = gradient_of_step(learner, batch, loss)
    assert (actual - gradient(model)).norm() < 1e-4 * actual.norm()
    assert metrics["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert metrics["grad_norm"] == pytest.approx(actual.norm().item(), rel=1e-4)
    assert metrics["trained_tokens"] == sum(sum(sequence["mask"]) for sequence in batch)


def test_bfloat16_gradients_are_close_and_accumulate_in_float32(start, stock):
    learner, batch = start(precision="bfloat16"), branching_batch()
    learner.policy.row_tokens = 50
    model = stock(learner)
    reference_loss(model, batch, SFT).backward()
    _, actual = gradient_of_step(learner, batch, SFT)
    assert (actual - gradient(model)).norm() < 0.05 * actual.norm()
    assert (actual != actual.bfloat16()).float().mean() > 0.5


def test_a_row_holds_each_distinct_prefix_once():
    batch = [Sequence(**sequence) for sequence in branching_batch()]
    (row,) = pack(batch, 1024)
    assert len(row.tokens) == len({tuple(s.tokens[:end]) for s in batch for end in range(1, len(s.tokens))})


def test_steps_equal_plain_adamw_with_clipping(start, stock):
    learner = start()
    model = stock(learner)
    before, adamw = weights(model), torch.optim.AdamW(model.parameters(), weight_decay=0.5)
    for seed, rate in enumerate([1e-3, 3e-4, 2e-3]):
        train(learner, branching_batch(seed), learning_rate=rate, weight_decay=0.5, max_grad_norm=0.1)
        adamw.param_groups[0]["lr"] = rate
        reference_loss(model, branching_batch(seed), SFT).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        adamw.step()
        adamw.zero_grad()
    assert (weights(learner.policy.model) - weights(model)).norm() < 1e-3 * (weights(model) - before).norm()


def test_the_head_does_not_round_its_logits(start):
    device = start().policy.device
    generator = torch.Generator().manual_seed(0)
    for rows in (1, 7, 64):
        hidden, weight = (torch.randn(n, 256, generator=generator).bfloat16().to(device) for n in (rows, 2000))
        exact = hidden.double() @ weight.double().T
        assert (exact.bfloat16() - exact).abs().max() > 0.05
        assert (project(hidden, weight) - exact).abs().max() < 1e-3


def test_tiny_updates_reach_the_checkpoint(start, stock, tmp_path):
    learner = start(precision="bfloat16")
    train(learner, branching_batch(), learning_rate=1e-6, weight_decay=0)
    wait(learner, learner.save(SaveRequest(dir=tmp_path, optimizer=False)))
    moved = weights(load_model(tmp_path, torch.float32, learner.policy.device)) - weights(stock(learner))
    assert moved.abs().median().item() == pytest.approx(1e-6, rel=0.05)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_resuming_equals_an_unbroken_run(start, precision, tmp_path):
    unbroken = start("tied_and_scaled", precision)
    train(unbroken, branching_batch(0))
    wait(unbroken, unbroken.save(SaveRequest(dir=tmp_path, optimizer=True)))
    resumed, restarted = (Learner(Policy(tmp_path, precision), 0, resume) for resume in (True, False))
    for learner in (unbroken, resumed, restarted):
        for seed in (1, 2):
            train(learner, branching_batch(seed), DPPO)
    expected = weights(unbroken.optimizer.master)
    # CUDA's backward adds in no fixed order.
    tolerance = 2e-5 if expected.is_cuda else 0
    assert (weights(resumed.optimizer.master) - expected).abs().mean() <= tolerance
    assert (weights(restarted.optimizer.master) - expected).abs().mean() > 1e-4


@pytest.mark.parametrize(("logprob", "cause"), [(-1000.0, "loss is -inf"), (-200.0, "grad_norm is")])
def test_a_non_finite_step_leaves_no_trace(start, logprob, cause):
    learner, untouched = start(), start()
    overflowing = {"tokens": random_tokens(3, 0), "mask": [0, 1, 1], "logprobs": [logprob] * 3, "advantage": 1}
    with pytest.raises(Refusal, match=cause) as refusal:
        train(learner, [overflowing], DPPO | {"threshold": 1})
    assert refusal.value.status == 422
    for each in (learner, untouched):
        train(each, branching_batch())
    assert (weights(learner.policy.model) - weights(untouched.policy.model)).abs().mean() < 1e-7


def test_a_batch_with_nothing_to_train_on_changes_nothing(start, stock):
    learner = start()
    metrics = train(learner, [{"tokens": [1, 2], "mask": [0, 0]}])
    assert (metrics["loss"], metrics["trained_tokens"]) == (0, 0)
    assert weights(learner.policy.model).equal(weights(stock(learner)))


def test_running_out_of_memory_is_reported_and_survived(start):
    learner = start()
    greedy = learner.policy.model.base_model.register_forward_hook(
        lambda *_: torch.empty(2**50, device=learner.policy.device)
    )
    with pytest.raises(Refusal, match="out of memory") as refusal:
        train(learner, branching_batch())
    assert refusal.value.status == 507
    greedy.remove()
    assert train(learner, branching_batch())["grad_norm"] > 0
