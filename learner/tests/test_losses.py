import json
import math
from pathlib import Path
from random import Random

import pytest
import torch
from support import PPO, VALUE

from tmax_learner.losses import binary_divergence, policy_terms, value_terms
from tmax_learner.protocol import Clipped, Dppo, Value

CASES = Path(__file__).parents[2] / "../shared/data/dppo-cases.json"


def run(divergence, threshold, current, behaviour, advantage, dtype=torch.float32):
    settings = Dppo(kind="dppo", reduction="token", divergence=divergence, threshold=threshold, temperature=1)
    current = torch.tensor(current, dtype=dtype, requires_grad=True)
    behaviour = torch.tensor([math.nan if b is None else b for b in behaviour], dtype=dtype)
    return current, policy_terms(settings, current, behaviour, torch.tensor(advantage, dtype=dtype))


def scalar_dppo(divergence, threshold, current, behaviour, advantage):
    """One token's loss, which is also its derivative, and whether it is kept."""
    ratio = math.exp(current - behaviour)
    mu, pi = (math.exp(min(max(logprob, -30), 0)) for logprob in (behaviour, current))
    distance = abs(mu - pi)
    if divergence == "kl":
        mu, pi = (min(max(p, 1e-9), 1 - 1e-9) for p in (mu, pi))
        distance = sum(p * math.log(p / q) for p, q in ((mu, pi), (1 - mu, 1 - pi)))
    outward = (advantage > 0 and ratio > 1) or (advantage < 0 and ratio < 1)
    return (0.0, False) if distance > threshold and outward else (-advantage * ratio, True)


@pytest.mark.skipif(not CASES.exists(), reason="../shared/data/dppo-cases.json is absent")
def test_matches_the_reference_cases(subtests):
    cases = json.loads(CASES.read_text())["cases"]
    assert len(cases) == 14
    for case in cases:
        with subtests.test(case["name"]):
            given = case["input"]
            keys = ("divergenceType", "threshold", "currentLogprobs", "behaviourLogprobs", "advantages")
            current, terms = run(*(given[key] for key in keys), dtype=torch.float64)
            mask = torch.tensor(given["responseMask"]).bool()
            loss = terms["loss"][mask].sum() / max(given["denominator"], 1)
            loss.backward()
            behaviour = current.new_tensor([1 if b is None else b for b in given["behaviourLogprobs"]])
            got = {
                "ratio": (terms["logprob_diff_mean"] * (current - behaviour).sign()).exp().where(mask, 0),
                "divergence": binary_divergence(given["divergenceType"], behaviour, current).where(mask, 0),
                "keepMask": (terms["kept_fraction"] & mask).int(),
                "loss": loss,
                "gradCurrentLogprobs": current.grad,
            }
            for name, expected in case["expected"].items():
                assert got[name].tolist() == pytest.approx(expected, rel=1e-9, abs=1e-9), name


@pytest.mark.parametrize(("divergence", "threshold"), [("tv", 0.1), ("tv", 0.0), ("kl", 0.05)])
def test_matches_a_scalar_implementation(divergence, threshold):
    random = Random(0)

    def logprobs():
        return torch.tensor(
            [-random.expovariate(1) * random.choice([0, 1e-7, 0.1, 1, 8]) for _ in range(2000)]
        ).tolist()

    columns = logprobs(), logprobs(), random.choices([-2.0, -0.25, 0.0, 0.5, 1.0], k=2000)
    losses, kept = zip(
        *(scalar_dppo(divergence, threshold, *token) for token in zip(*columns, strict=True)), strict=True
    )
    current, terms = run(divergence, threshold, *columns)
    terms["loss"].sum().backward()
    assert 0.05 < kept.count(False) / len(kept) < 0.95
    assert tuple(terms["kept_fraction"].tolist()) == kept
    assert terms["loss"].tolist() == pytest.approx(losses, rel=1e-6)
    assert current.grad.tolist() == pytest.approx(losses, rel=1e-6)


def test_kl_drops_a_token_that_was_certain():
    _, terms = run("kl", 0.05, current=[-0.5], behaviour=[0.0], advantage=[-1.0])
    assert binary_divergence("kl", *torch.tensor([0, -0.5]).double()).item() == pytest.approx(0.5, rel=1e-6)
    assert not terms["kept_fraction"].item()


def test_a_dropped_token_with_an_overflowing_ratio_has_no_gradient():
    current, terms = run("tv", 0.1, current=[-0.1], behaviour=[-9999.0], advantage=[1.0])
    terms["loss"].backward()
    assert current.grad.item() == 0


def random_columns(count):
    first, *rest = torch.rand(count, 2000, generator=torch.Generator().manual_seed(0)).double()
    return first.requires_grad_(), *rest


def assert_same_function(actual, expected, of):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), of, retain_graph=True) for loss in (actual, expected)))


def test_clipping_is_the_pessimistic_bound():
    current, behaviour, advantage = random_columns(3)
    advantage = (advantage * 4 - 2).round()
    terms = policy_terms(Clipped(**PPO), -current, -behaviour, advantage)
    ratio = (behaviour - current).exp()
    assert_same_function(terms["loss"], torch.maximum(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.28)), current)
    assert terms["kept_fraction"].equal(~((advantage > 0) & (ratio > 1.28) | (advantage < 0) & (ratio < 0.8)))


def test_a_clipped_ratio_cannot_overflow():
    current = torch.tensor([-0.1, -0.1], requires_grad=True)
    loss = policy_terms(Clipped(**PPO), current, torch.full([2], -9999.0), torch.tensor([1.0, 0.0]))["loss"]
    loss.sum().backward()
    assert (loss.tolist(), current.grad.tolist()) == (pytest.approx([-1.28, 0]), [0, 0])


@pytest.mark.parametrize("estimator", ["k1", "k2", "k3", "importance"])
def test_the_kl_penalty_reaches_clipped_tokens_too(estimator):
    current, behaviour, reference = random_columns(3)
    settings, columns = PPO | {"kl": {"coefficient": 0.3, "estimator": estimator}}, (-current, -behaviour, reference)
    d, r = reference - current, (behaviour - current).exp()
    kl = {"k1": d, "k2": d**2 / 2, "k3": (-d).exp() - 1 + d, "importance": r * d}[estimator]
    expected = policy_terms(Clipped(**PPO), *columns)["loss"] + 0.3 * kl
    assert_same_function(policy_terms(Clipped(**settings), *columns, -reference)["loss"], expected, current)


def test_the_value_loss_is_the_larger_of_two_errors():
    current, old, returns = random_columns(3)
    expected = torch.maximum((current - returns) ** 2, (old + (current - old).clamp(-0.2, 0.2) - returns) ** 2) / 2
    assert_same_function(value_terms(Value(**VALUE), current, old, returns)["loss"], expected, current)
