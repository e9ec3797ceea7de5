# Fine-tunes a model on reference solutions, trains it with DPPO, and scores both on held-out tasks.
# As written it fits a laptop's CPU. For real tasks on GPUs, see the shipped recipes under paper/.
name: my-training

models:
  base: { provider: huggingface, model: HuggingFaceTB/SmolLM2-135M-Instruct } # A Hub id, or a folder.

stages:
  # For your own Harbor tasks: { uses: import, from: ./tasks }
  corpus: { uses: generate, count: 96 }
  drawn: { uses: generate, count: 48, seed: 1 }
  held_out: { uses: filter, tasks: drawn, without: corpus }

  # The reference solutions, played as the turns that the model should learn to write.
  traces: { uses: solve, tasks: corpus, harness: oracle, play_as: command_tags, prompts: terse }
  warm: { uses: sft, model: base, episodes: traces, epochs: 1, batch_size: 4, learning_rate: 2.0e-4 }

  policy:
    # How episodes are played. A larger model wants the defaults: bash_tool, and far higher limits.
    <<: &solver { harness: command_tags, prompts: terse, max_steps: 3, max_tokens: 48, command_timeout_s: 5 }
    uses: rl
    model: warm
    tasks: corpus
    steps: 8 # A higher number goes on from the last checkpoint.
    group_size: 8 # Episodes of one task, which are compared with each other.
    groups_per_step: 4
    learning_rate: 2.0e-5
    # reward: ./reward.ts # A module of your own that shapes the reward.

  scores:
    <<: *solver
    uses: evaluate
    models: [base, warm, policy]
    temperature: 0
    suites:
      held_out: { tasks: held_out, attempts: 1 }
