# TMax-2B, on 4 hosts of 8 GPUs.
name: tmax-2b
extends: ./base.yaml

gpus: { sampler: { replicas: 16 } }

models:
  base: { model: hamishivi/Qwen3.5-2B }

stages:
  policy:
    open_instruct:
      flags: { exp_name: swerl_qwen35_2b_fp32lm_dppo }
