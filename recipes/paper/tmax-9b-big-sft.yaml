# Qwen3.5-9B, with SFT on TMax's larger mixture before RL.
name: tmax-9b-big-sft
extends: ./tmax-9b-sft.yaml

stages:
  warm:
    episodes: [{ dataset: allenai/tmax-sft-big }]
    open_instruct:
      flags: { exp_name: sft_qwen35_9b_big, add_bos: null }
