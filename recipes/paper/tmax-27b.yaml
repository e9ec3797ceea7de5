# TMax-27B, on 8 hosts of 8 GPUs. The paper trains on 2 of them, with each sequence split four ways.
# The built-in learner keeps sequences whole, which would leave it almost no memory to spare there.
name: tmax-27b
extends: ./base.yaml

sandbox: { concurrency: 768 }

gpus:
  learner: { nodes: 4 }
  sampler: { replicas: 32 }

models:
  base: { model: Qwen/Qwen3.6-27B }
