import pytest
import torch
from support import DPPO, LORA, branching_batch, finish, random_tokens, reference_logprobs, rollout, submit, train

from tmax_learner import tree_decoder
from tmax_learner.sampler import draw

STEM = random_tokens(24, 0)
PROMPTS = [STEM, STEM, STEM[:10], STEM + random_tokens(30, 1), random_tokens(24, 2), [5]]


def assert_sampled_from(model, prompt, choice, temperature=1.0):
    expected = reference_logprobs(model, prompt + choice["token_ids"], temperature)[len(prompt) - 1 :]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected.tolist(), abs=2e-4)


def count_tokens(learner):
    counts = []
    learner.policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


def test_logprobs_are_exact_in_a_mixed_batch_over_two_turns(start, stock, architecture):
    learner = start(architecture)
    learner.policy.row_tokens = 16  # Prompts take several passes.
    model, prompts = stock(learner), PROMPTS
    for _ in range(2):
        replies = []
        for seed, prompt in enumerate(prompts):
            replies.append(submit(learner, prompt, seed=seed, temperature=0.5 + seed / 4, max_tokens=3 + 2 * seed))
            if seed % 2:
                learner.sampler.step()  # The next ones join a running batch.
        choices = finish(learner, *replies)
        for seed, (prompt, choice) in enumerate(zip(prompts, choices, strict=True)):
            assert_sampled_from(model, prompt, choice, 0.5 + seed / 4)
        prompts = [prompt + choice["token_ids"] + [7, 8, 9] for prompt, choice in zip(prompts, choices, strict=True)]


@pytest.mark.parametrize("lora", [None, LORA | {"dropout": 0.5}], ids=["full", "lora"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-4), ("bfloat16", 0.1)])
def test_training_sees_the_sampled_logprobs_before_and_after_an_update(start, precision, tolerance, lora):
    learner = start(precision=precision, lora=lora)
    for _ in range(2):
        choices = finish(learner, *(submit(learner, prompt, temperature=0.7) for prompt in PROMPTS))
        batch = list(map(rollout, PROMPTS, choices))
        assert train(learner, batch, DPPO, learning_rate=1e-2 if lora else 1e-3)["logprob_diff_max"] < tolerance
    assert train(learner, batch, DPPO)["logprob_diff_max"] > 0.5


def test_a_completion_carries_on_under_new_weights(start, stock, architecture):
    learner = start(architecture)
    reply = submit(learner, STEM, max_tokens=6)
    for _ in range(3):
        learner.sampler.step()
    train(learner, branching_batch())
    (choice,) = finish(learner, reply)
    model = stock(learner)
    before = reference_logprobs(model, STEM + choice["token_ids"])[-6:-3]
    model.load_state_dict(learner.policy.model.state_dict())
    after = reference_logprobs(model, STEM + choice["token_ids"])[-3:]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(before.tolist() + after.tolist(), abs=2e-4)


def test_a_seed_gives_one_draw_whatever_shares_the_batch(start):
    learner = start()
    (alone,) = finish(learner, submit(learner, STEM, seed=1))
    *_, other, again = finish(learner, *(submit(learner, p, seed=s) for p, s in [([3], 1), (STEM, -1), (STEM, 1)]))
    assert alone["token_ids"] == again["token_ids"] != other["token_ids"]


def test_greedy_follows_transformers_and_ends_on_a_stop_token(start, stock):
    learner = start()
    model = stock(learner)
    expected = model.generate(learner.policy.tensor([STEM]), max_new_tokens=8, do_sample=False)[0, -8:].tolist()
    whole, stopped = finish(
        learner, *(submit(learner, STEM, temperature=0, max_tokens=8, stop_token_ids=s) for s in ([], [expected[3]]))
    )
    assert (whole["token_ids"], whole["finish_reason"]) == (expected, "length")
    assert (stopped["token_ids"], stopped["finish_reason"]) == (expected[: expected.index(expected[3]) + 1], "stop")
    assert_sampled_from(model, STEM, whole)


@pytest.mark.parametrize(("top_p", "expected"), [(1, [0.1, 0.5, 0.15, 0.25]), (0.7, [0, 2 / 3, 0, 1 / 3])])
def test_draws_follow_the_distribution_they_report(top_p, expected):
    logits = torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(1000, 4) * 2
    tokens, logprobs = draw(logits, 2, top_p, torch.arange(1000).double() / 1000)
    assert (tokens.bincount(minlength=4) / 1000).tolist() == pytest.approx(expected, abs=2e-3)
    assert logprobs.exp().tolist() == pytest.approx([expected[token] for token in tokens], abs=1e-6)


def test_shared_prefixes_are_computed_once(start):
    learner = start()
    counts = count_tokens(learner)
    choice, *_ = finish(learner, *(submit(learner, STEM, temperature=0, max_tokens=5) for _ in range(8)))
    finish(learner, submit(learner, STEM + choice["token_ids"] + [7, 8], max_tokens=1))
    assert counts == [len(STEM), 1, 1, 1, 1, 3]


def test_a_small_cache_evicts_waits_and_grows_without_changing_results(start, stock, monkeypatch):
    learner = start()
    monkeypatch.setattr(tree_decoder, "cache_bytes", lambda _: 60 * learner.policy.token_bytes)
    prompts = [STEM[: 3 * seed] + random_tokens(5, seed) for seed in range(8)] + [random_tokens(70, 9), STEM]
    choices = finish(learner, *(submit(learner, prompt, max_tokens=20) for prompt in prompts))
    model = stock(learner)
    for prompt, choice in zip(prompts, choices, strict=True):
        assert_sampled_from(model, prompt, choice)
    assert 90 <= learner.sampler.decoder.cache.capacity < 120


def test_sampling_allocates_no_optimiser(start):
    learner = start(precision="bfloat16")
    finish(learner, submit(learner, STEM))
    assert "trainer" not in vars(learner)
