# TMax-27B by TMax's fork of open-instruct, with the GPUs divided as in the paper.
name: tmax-27b-fork
extends: ./tmax-27b.yaml

gpus:
  learner: { nodes: 2 }
  sampler: { replicas: 48 }

stages:
  policy:
    trainer: open_instruct
    validation: null
    open_instruct:
      flags: { exp_name: qwen36_27b_dppo, gather_whole_model: false, deepspeed_zpg: 1 }
