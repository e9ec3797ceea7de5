import json
import math
from pathlib import Path
from random import Random

import pytest
import torch

from tmax_learner.losses import dppo
from tmax_learner.protocol import Dppo

CASES = Path(__file__).parents[2] / "../shared/data/dppo-cases.json"


def run(divergence, threshold, current, behaviour, advantage, dtype=torch.float32):
    settings = Dppo(kind="dppo", divergence=divergence, threshold=threshold, temperature=1)
    current = torch.tensor(current, dtype=dtype, requires_grad=True)
    behaviour = torch.tensor([math.nan if b is None else b for b in behaviour], dtype=dtype)
    return current, dppo(settings, current, behaviour, torch.tensor(advantage, dtype=dtype))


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
            loss = terms.loss[mask].sum() / max(given["denominator"], 1)
            loss.backward()
            got = {
                "ratio": terms.log_ratio.exp().where(mask, 0),
                "divergence": terms.divergence.where(mask, 0),
                "keepMask": (terms.kept & mask).int(),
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
    terms.loss.sum().backward()
    assert 0.05 < kept.count(False) / len(kept) < 0.95
    assert tuple(terms.kept.tolist()) == kept
    assert terms.loss.tolist() == pytest.approx(losses, rel=1e-6)
    assert current.grad.tolist() == pytest.approx(losses, rel=1e-6)


def test_kl_drops_a_token_that_was_certain():
    _, terms = run("kl", 0.05, current=[-0.5], behaviour=[0.0], advantage=[-1.0])
    assert terms.divergence.item() == pytest.approx(0.5, rel=1e-6)
    assert not terms.kept.item()


def test_a_dropped_token_with_an_overflowing_ratio_has_no_gradient():
    current, terms = run("tv", 0.1, current=[-0.1], behaviour=[-9999.0], advantage=[1.0])
    terms.loss.backward()
    assert current.grad.item() == 0
