"""Decoding for any architecture, on the model's own cache. Sequences of one length that start together run together."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from .policy import Policy

BATCH_TOKENS = 2**17


@dataclass
class Cohort:
    cache: Any
    sequences: list[list[int]]  # Line by line of the cache, which has seen all but the last token of each.


class CohortDecoder:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.cohorts: list[Cohort] = []

    def decode(self, sequences: list[list[int]]) -> tuple[Tensor, dict[int, int]]:
        """Returns hidden states, and the line of them for as many of the leading sequences as fit."""
        fit = int((torch.tensor([len(tokens) for tokens in sequences]).cumsum(0) <= BATCH_TOKENS).sum())
        sequences = sequences[: max(fit, 1)]
        waiting = {id(tokens): tokens for tokens in sequences}
        cohorts, states = [], []
        for cohort in self.cohorts:
            if lines := [line for line, tokens in enumerate(cohort.sequences) if id(tokens) in waiting]:
                if len(lines) < len(cohort.sequences):
                    cohort.cache.reorder_cache(self.policy.tensor(lines))
                cohort.sequences = [waiting.pop(id(cohort.sequences[line])) for line in lines]
                states.append(self.policy.hidden([t[-1:] for t in cohort.sequences], cache=cohort.cache)[:, -1])
                cohorts.append(cohort)
        for length in {len(tokens) for tokens in waiting.values()}:
            members = [tokens for tokens in waiting.values() if len(tokens) == length]
            prompts, copies = torch.tensor(members).unique(dim=0, return_inverse=True)
            cohort = Cohort(DynamicCache(config=self.policy.model.config), members)
            states.append(self.policy.hidden(prompts, cache=cohort.cache)[copies, -1])
            cohort.cache.reorder_cache(self.policy.tensor(copies))
            cohorts.append(cohort)
        self.cohorts = cohorts
        order = [id(tokens) for cohort in cohorts for tokens in cohort.sequences]
        return torch.cat(states), {index: order.index(id(tokens)) for index, tokens in enumerate(sequences)}
