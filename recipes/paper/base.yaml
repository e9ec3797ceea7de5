# What TMax's RL runs share: DPPO on its 15,000 tasks, the best checkpoint by TB Lite, then Terminal-Bench 2.0.
# An overlay gives the name and the model. A key that is not set here has the paper's value by default.
# At these lengths, Qwen3.5 and 3.6 need flash-linear-attention in the learner's Python.
sandbox: { concurrency: 512 }

gpus:
  launcher: slurm
  per_node: 8
  learner: { nodes: 2, gpus: 8 }
  sampler: { engine: vllm, replicas: 48 }

models:
  base: { provider: huggingface }

stages:
  tasks: { uses: import, from: tmax/TMax-15K-Harbor@latest }
  tb-lite: { uses: import, from: openthoughts-tblite@2.0 }
  terminal-bench: { uses: import, from: terminal-bench@2.0 }

  policy:
    uses: rl
    model: base
    tasks: tasks
    <<: &wording
      prompts:
        git: https://github.com/hamishivi/tmax.git
        commit: 1cce58a2627c39e41ab2d3033ddbb082787da23a
        path: rl_data/generator/vanillux_prompts.yaml
      # The prompt file cuts output to 10,000 characters, and needs to see more than that to cut where TMax does.
      max_output_chars: 100000
    # Set back to the paper. Our defaults are grade, 64, wait and stop.
    unsubmitted: zero
    max_format_errors: 1
    slow_groups: drop
    collapse: { action: ignore }
    validation:
      tasks: tb-lite
      every: 100
      <<: &evaluation { temperature: 0.7, top_p: 0.95, max_format_errors: 64, unsubmitted: grade }
    open_instruct:
      flags: { sequence_parallel_size: 4 }

  scores:
    uses: evaluate
    models: [base, policy]
    suites:
      terminal-bench: { tasks: terminal-bench, attempts: 5 }
    <<: [*wording, *evaluation]
    gpus: { sampler: { replicas: 8 } }
