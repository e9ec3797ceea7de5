# Qwen3-8B: SFT on TMax's own episodes with 4 hosts of 8 GPUs, then RL with 8.
# The lengths are those of TMax's scripts. The paper's text gives this RL run 32,768 tokens and no float32 head.
name: qwen3-8b
extends: ./base.yaml

models:
  base: { model: Qwen/Qwen3-8B }

stages:
  warm:
    uses: sft
    model: base
    episodes:
      - { dataset: allenai/tmax-sft, config: skill_tax_20260505_2.2k_combined_balanced_thinking_all }
    fp32_head: false
    save_every: 50
    gpus: { learner: { nodes: 4 } }
    open_instruct:
      flags: { exp_name: sft_qwen3_8b_tmax, add_bos: true }

  policy:
    model: warm
    open_instruct:
      flags: { exp_name: qwen3_8b_dppo }

  scores: { models: [base, warm, policy] }
