# Qwen3-8B, with SFT on TMax's larger mixture before RL.
name: qwen3-8b-big-sft
extends: ./qwen3-8b.yaml

stages:
  warm:
    episodes: [{ dataset: allenai/tmax-sft-big }]
    open_instruct:
      flags: { exp_name: sft_qwen3_8b_big, add_bos: null }
