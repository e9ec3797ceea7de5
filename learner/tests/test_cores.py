from types import SimpleNamespace

import pytest
import torch

from tmax_learner import cores


@pytest.mark.skipif(not cores.STAT.exists(), reason="needs Linux's /proc/stat")
def test_threads_follow_the_free_cores(start, monkeypatch):
    policy, machine = start("qwen3.5").policy, SimpleNamespace(now=0, available=cores.available_seconds(), threads=8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(cores, "available_seconds", lambda: machine.available)
    monkeypatch.setattr(torch, "get_num_threads", lambda: machine.threads)
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: setattr(machine, "threads", threads))
    cores.share_cores(policy.model)
    for free, threads in [(5.2, 5), (0, 2), (16, 8)]:
        machine.now += 1
        machine.available += free
        policy.hidden([[1]])
        assert machine.threads == threads
