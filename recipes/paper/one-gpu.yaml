# TMax's check that everything works: 4 short steps of its 2B model, sampled and trained on one GPU.
name: one-gpu
extends: ./tmax-2b.yaml

sandbox: { concurrency: 16 }
gpus: null

stages:
  tasks: { limit: 32 }
  tb-lite: null
  terminal-bench: null
  scores: null

  policy:
    steps: 4
    groups_per_step: 1
    group_size: 8
    uniform_groups: keep
    max_tokens: 4096
    max_context_tokens: 10240
    validation: null
    open_instruct:
      flags: { exp_name: qwen35_2b_dppo_1gpu, sequence_parallel_size: null }
