"""The learner with limits that a tiny model reaches: many shards, and one rank that recomputes and offloads."""

from tmax_learner import checkpoint, passes, ranks
from tmax_learner.__main__ import main

checkpoint.SHARD_BYTES = 150_000
if ranks.RANK == 1:
    passes.activation_budget = lambda _: 0
main()
