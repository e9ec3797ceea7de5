# TMax-4B, on 4 hosts of 8 GPUs.
name: tmax-4b
extends: ./base.yaml

gpus: { sampler: { replicas: 16 } }

models:
  base: { model: hamishivi/Qwen3.5-4B }

stages:
  policy:
    open_instruct:
      flags: { exp_name: qwen35_4b_dppo }
