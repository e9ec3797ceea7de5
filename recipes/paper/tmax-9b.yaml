# TMax-9B, on 8 hosts of 8 GPUs.
name: tmax-9b
extends: ./base.yaml

models:
  base: { model: hamishivi/Qwen3.5-9B }

stages:
  policy:
    open_instruct:
      flags: { exp_name: qwen35_9b_dppo }
