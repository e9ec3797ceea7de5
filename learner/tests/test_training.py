import sys
import weakref
from types import SimpleNamespace

import pytest
import torch
from support import (
    DPPO,
    KL,
    LORA,
    PPO,
    SFT,
    VALUE,
    batch_file,
    branching_batch,
    flat,
    random_tokens,
    reference_logprobs,
    save,
    train,
)

from tmax_learner import attention, passes
from tmax_learner.attention import recurrent_kernel_warnings
from tmax_learner.batch import to_example
from tmax_learner.head import project
from tmax_learner.losses import policy_terms, value_terms
from tmax_learner.packing import deal, pack
from tmax_learner.policy import load_model
from tmax_learner.protocol import BatchFile, Clipped, Dppo, Refusal, Sequence, Value


def reduce(sequences, per_token, reduction):
    losses = [loss[loss.new_tensor(s["mask"][1:]).bool()] for s, loss in zip(sequences, per_token, strict=True)]
    return torch.cat(losses).mean() if reduction == "token" else torch.stack([loss.mean() for loss in losses]).mean()


def column(sequence, name, like):
    return like.new_tensor(sequence[name]).expand(len(sequence["tokens"]))[1:].double()


def reference_loss(model, sequences, loss, frozen=None):
    def per_token(sequence):
        current = reference_logprobs(model, sequence["tokens"], loss.get("temperature", 1))
        if loss["kind"] == "sft":
            return -current
        anchor = frozen and reference_logprobs(frozen, sequence["tokens"], loss["temperature"]).detach()
        columns = (column(sequence, name, current) for name in ("logprobs", "advantage"))
        return policy_terms((Dppo if loss["kind"] == "dppo" else Clipped)(**loss), current, *columns, anchor)["loss"]

    return reduce(sequences, map(per_token, sequences), loss["reduction"])


def weights(model):
    return flat(model.parameters())


def gradient(model):
    return flat(parameter.grad for parameter in model.parameters())


def gradient_of_step(learner, sequences, loss):
    seen, optimizer = [], learner.trainer.critic if loss is VALUE else learner.trainer.optimizer
    optimizer.adamw.register_step_pre_hook(lambda *_: seen.append(flat(w.grad for w in optimizer.masters)))
    return train(learner, sequences, loss, max_grad_norm=1e9), seen[0]


def examples_of(batch):
    return [to_example(Sequence(**sequence), ()) for sequence in batch]


@pytest.mark.parametrize("loss", [SFT, DPPO, PPO], ids=["sft", "dppo", "ppo"])
@pytest.mark.parametrize("row_tokens", [1024, 35], ids=["one row", "split, recomputed and chunked"])
def test_packed_gradients_equal_unpacked_ones(start, stock, architecture, loss, row_tokens, monkeypatch):
    learner, batch = start(architecture, row_tokens=row_tokens), branching_batch()
    assert learner.policy.takes_trees == (architecture != "sliding_window")
    if row_tokens == 35:
        monkeypatch.setattr(attention, "BLOCK", 7)
        monkeypatch.setattr(attention, "MAX_UNFUSED_LENGTH", 20)
        monkeypatch.setattr(passes, "LOGITS_PER_CHUNK", learner.policy.vocabulary * 7)
        monkeypatch.setattr(passes, "activation_budget", lambda _: 20_000)  # The longer rows also go to the host.
    model = stock(learner)
    expected = reference_loss(model, batch, loss)
    expected.backward()

    metrics, actual = gradient_of_step(learner, batch, loss)
    assert (actual - gradient(model)).norm() < 1e-4 * actual.norm()
    assert metrics["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert metrics["grad_norm"] == pytest.approx(actual.norm().item(), rel=1e-4)
    assert metrics["trained_tokens"] == sum(sum(sequence["mask"]) for sequence in batch)


@pytest.mark.parametrize("architecture", ["qwen3", "qwen3.5", "wrapped qwen3.5"])
def test_nothing_leaks_between_the_sequences_of_a_row(start, architecture):
    policy, embeddings = start(architecture).policy, []
    (row,) = pack(examples_of(branching_batch()), 1024)
    policy.model.get_input_embeddings().register_forward_hook(lambda *call: embeddings.append(call[2]))
    for path, _ in row.branches:
        (influence,) = torch.autograd.grad(passes.forward(policy, row, path[-1:]).sum(), embeddings[-1])
        assert influence[0].any(-1).nonzero().flatten().tolist() == path.tolist()


@pytest.mark.parametrize(("budget", "kept"), [(20_000, True), (0, False)])
def test_a_long_row_keeps_its_layers_inputs_on_the_host(start, monkeypatch, budget, kept):
    policy, inputs = start().policy, []
    monkeypatch.setattr(passes, "activation_budget", lambda _: budget)
    policy.layers[1].register_forward_pre_hook(lambda _, args: inputs.append(weakref.ref(args[0].untyped_storage())))
    (row,) = pack(examples_of([{"tokens": [1] * 20, "mask": [0] * 19 + [1]}]), 1024)
    assert (passes.forward(policy, row, row.predictors()), inputs[0]() is not None)[1] == kept


@pytest.mark.parametrize(("architecture", "recomputed"), [("qwen3", False), ("qwen3.5", True)])
def test_a_shared_prompt_counts_once_per_branch_in_recurrent_layers(start, monkeypatch, architecture, recomputed):
    policy, calls = start(architecture).policy, []
    (row,) = pack(examples_of([{"tokens": [1] * 20 + [end, 1], "mask": [0] * 21 + [1]} for end in range(8)]), 1024)
    inputs = len(policy.layers) * len(row.tokens) * policy.config.hidden_size * 4
    monkeypatch.setattr(attention, "MAX_UNFUSED_LENGTH", 0)
    monkeypatch.setattr(passes, "activation_budget", lambda _: inputs * passes.ACTIVATIONS_PER_INPUT)
    policy.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(None))
    passes.forward(policy, row, row.predictors()).sum().backward()
    assert len(calls) == (2 if recomputed else 1)


@pytest.mark.parametrize(
    ("architecture", "share", "recomputed"),
    [("qwen3", 1, []), ("qwen3", 0.75, [0]), ("qwen3", 0.25, [0, 1]), ("sliding_window", 0.75, [0, 1])],
)
def test_only_the_layers_that_do_not_fit_are_recomputed(start, monkeypatch, architecture, share, recomputed):
    policy, calls = start(architecture).policy, []
    (row,) = pack(examples_of([{"tokens": [1] * 20, "mask": [0] * 19 + [1]}]), 1024)
    needed = len(policy.layers) * passes.layer_activations(policy, row)
    monkeypatch.setattr(passes, "activation_budget", lambda _: int(needed * share))
    hidden = passes.forward(policy, row, row.predictors())
    for place, layer in enumerate(policy.layers):
        layer.mlp.register_forward_pre_hook(lambda *_, place=place: calls.append(place))
    hidden.sum().backward()
    assert sorted(calls) == recomputed


@pytest.mark.parametrize(("held", "budget"), [(10, 20), (70, 5)])
def test_activations_get_only_what_the_gpu_has_left(monkeypatch, held, budget):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: held)
    assert passes.activation_budget(torch.device("cuda")) == budget


@pytest.mark.parametrize(
    ("device", "module", "warns"), [("cuda", None, True), ("cuda", sys, False), ("cpu", None, False)]
)
def test_a_gpu_without_the_recurrent_kernels_gets_a_warning(monkeypatch, device, module, warns):
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", module)  # None makes the import fail.
    assert ("pip install flash-linear-attention" in "".join(recurrent_kernel_warnings(torch.device(device)))) == warns


def test_the_kl_penalty_is_to_the_reference(start, stock):
    learner, batch = start("qwen3", reference=start().policy.options.model), branching_batch()
    model = stock(learner)
    expected = reference_loss(model, batch, DPPO | KL, stock(start()))
    expected.backward()
    metrics, actual = gradient_of_step(learner, batch, DPPO | KL)
    assert (actual - gradient(model)).norm() < 1e-4 * actual.norm()
    assert metrics["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert metrics["loss"] - 0.5 * metrics["kl"] == pytest.approx(reference_loss(model, batch, DPPO).item(), rel=1e-3)


def test_the_critic_values_the_state_before_each_token_and_leaves_the_policy_alone(start, stock):
    learner, batch = start("tied_and_scaled", critic=True), branching_batch()
    train(learner, batch, VALUE, learning_rate=3e-3)
    critic = stock(learner)
    assert weights(learner.policy.model).equal(weights(critic))
    critic.lm_head = torch.nn.Linear(critic.config.hidden_size, 1, bias=False, device=critic.device)
    critic.load_state_dict(learner.trainer.critic.weights)
    values = [critic.lm_head(critic.model(learner.policy.tensor([s["tokens"]]))[0])[0, :-1, 0] for s in batch]

    request = BatchFile(batch=batch_file([*batch, {"tokens": [1], "mask": [0]}]), lines=[5, 7, 0, 2, 0])
    expected = [v[v.new_tensor(s["mask"][1:]).bool()].tolist() for s, v in zip(batch, values, strict=True)] + [[]]
    assert learner.values(request)["values"] == [pytest.approx(expected[line], abs=1e-5) for line in request.lines]

    terms = (
        value_terms(Value(**VALUE), v, column(s, "values", v), column(s, "returns", v))
        for s, v in zip(batch, values, strict=True)
    )
    reduce(batch, (each["loss"] for each in terms), "sequence").backward()
    _, actual = gradient_of_step(learner, batch, VALUE)
    assert (actual - gradient(critic)).norm() < 1e-4 * actual.norm()


def test_bfloat16_gradients_are_close_and_accumulate_in_float32(start, stock):
    learner, batch = start(precision="bfloat16", row_tokens=50), branching_batch()
    model = stock(learner)
    reference_loss(model, batch, SFT).backward()
    _, actual = gradient_of_step(learner, batch, SFT)
    assert (actual - gradient(model)).norm() < 0.05 * actual.norm()
    assert (actual != actual.bfloat16()).float().mean() > 0.5


def test_a_row_holds_each_distinct_prefix_once():
    batch = branching_batch()
    (row,) = pack(examples_of(batch), 1024)
    assert len(row.tokens) == len({tuple(s["tokens"][:end]) for s in batch for end in range(1, len(s["tokens"]))})


@pytest.mark.parametrize("ranks", [1, 2, 3, 16])
def test_ranks_get_as_many_rows_and_every_sequence_once(ranks):
    examples = examples_of(branching_batch(0) + branching_batch(9))
    hands = [deal(examples, 50, rank, ranks) for rank in range(ranks)]
    assert len({len(rows) for rows in hands}) == 1
    assert sorted(id(e) for rows in hands for row in rows for e in row.examples) == sorted(map(id, examples))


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


@pytest.mark.parametrize("fp32_head", [True, False])
def test_the_float32_head_is_a_choice(start, fp32_head):
    policy = start(precision="bfloat16", fp32_head=fp32_head).policy
    logits = policy.logits(policy.hidden([[1, 2]])[0])
    assert logits.equal(logits.bfloat16().float()) != fp32_head


def test_tiny_updates_reach_the_checkpoint(start, stock):
    learner = start(precision="bfloat16")
    train(learner, branching_batch(), learning_rate=1e-6, weight_decay=0)
    moved = weights(load_model(save(learner), torch.float32)) - weights(stock(learner))
    assert moved.abs().median().item() == pytest.approx(1e-6, rel=0.05)


@pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
@pytest.mark.parametrize("architecture", ["qwen3", "wrapped qwen3.5"])
def test_the_qwen_families_learn(start, architecture, lora):
    learner = start(architecture, "bfloat16", lora=lora)
    losses = [train(learner, branching_batch(), learning_rate=1e-2 if lora else 3e-3)["loss"] for _ in range(6)]
    assert losses[-1] < losses[0] * 0.7


@pytest.mark.parametrize(("targets", "cause"), [(["q_proj", "typo"], "typo"), (["lm_head"], "lm_head is not one")])
def test_bad_lora_targets_are_named(start, targets, cause):
    with pytest.raises(ValueError, match=cause):
        start(lora=LORA | {"targets": targets})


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
    reply = learner.submit(lambda _: train(learner, branching_batch()))
    learner.jobs.get()()
    with pytest.raises(Refusal, match="out of memory") as refusal:
        reply.result()
    assert refusal.value.status == 507
    greedy.remove()
    assert train(learner, branching_batch())["grad_norm"] > 0
