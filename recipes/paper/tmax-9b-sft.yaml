# Qwen3.5-9B, with SFT on TMax's own episodes before RL. The scripts' SFT cuts at 32,768 tokens; the paper's text says 65,536.
name: tmax-9b-sft
extends: ./qwen3-8b.yaml

models:
  base: { model: hamishivi/Qwen3.5-9B }

stages:
  warm: { open_instruct: { flags: { exp_name: sft_qwen35_9b_small } } }
  policy: { open_instruct: { flags: { exp_name: qwen35_9b_dppo } } }
