# TMax-27B, on 8 hosts of 8 GPUs.
name: tmax-27b
extends: ./base.yaml

sandbox: { concurrency: 768 }

models:
  base: { model: Qwen/Qwen3.6-27B }

stages:
  policy:
    open_instruct:
      flags: { exp_name: qwen36_27b_dppo, gather_whole_model: false, deepspeed_zpg: 1 }
