# The whole pipeline on a laptop: no API key and no GPU.
name: quickstart
seed: 42

models:
  base: { provider: huggingface, model: HuggingFaceTB/SmolLM2-135M-Instruct }

stages:
  examples: &tasks
    uses: generate
    templates: starter
    families: [write-word, append-line, copy-file, move-into-folder, count-lines, sort-lines, first-lines, replace-word]
    count: 64
    seed: 1
  practice: { <<: *tasks, count: 48, seed: 2 }
  drawn: { <<: *tasks, count: 64, seed: 3 }
  # Two seeds can draw the same task, and the scores must be on tasks that no model trained on.
  held_out: { uses: filter, tasks: drawn, without: [examples, practice] }

  # The reference solutions, played as the turns that the model should learn to write.
  traces: { uses: solve, tasks: examples, harness: oracle, play_as: command_tags, prompts: terse }

  sft:
    uses: sft
    model: base
    episodes: traces
    epochs: 1
    batch_size: 4
    learning_rate: 2.0e-4

  rl:
    <<: &solver
      harness: command_tags
      prompts: terse
      max_steps: 3
      max_tokens: 32
      max_output_chars: 120
      command_timeout_s: 5
    uses: rl
    model: sft
    tasks: practice
    loss: dppo
    steps: 8
    group_size: 8
    groups_per_step: 4
    max_groups_per_step: 6
    learning_rate: 2.0e-5
    async_steps: 0 # Two cores have nothing to spare for rollouts during a step.

  scores:
    <<: *solver
    uses: evaluate
    models: [base, sft, rl]
    temperature: 0
    suites:
      held_out: { tasks: held_out, attempts: 1 }
