# TMax-2B's settings on this machine's 8 GPUs: 4 train and 4 sample.
name: one-node
extends: ./tmax-2b.yaml

sandbox: { concurrency: 128 }

gpus:
  launcher: local
  learner: { nodes: 1, gpus: 4 }
  sampler: { replicas: 4 }

stages:
  scores: { gpus: null }
