# Shows on two cores that RL learns: three seeds of DPPO from one SFT start, beside a control with shuffled rewards.
# For one seed alone:
#   tmax run learn-on-cpu --set 'stages.rl.sweep.seed=[1]' --set stages.control=null --set 'stages.scores.models=[sft, rl]'
name: learn-on-cpu
seed: 42
sandbox: { concurrency: 48 }

models:
  base: { provider: huggingface, model: HuggingFaceTB/SmolLM2-135M-Instruct }

stages:
  # SFT sees solutions for eleven of the twelve families, two of each. The other sets have all twelve.
  examples:
    uses: generate
    families:
      [
        write-word,
        append-line,
        copy-file,
        move-into-folder,
        count-lines,
        sort-lines,
        first-lines,
        last-lines,
        replace-word,
        follow-note,
        back-up-unknown,
      ]
    count: 22
    seed: 1
  practice: { uses: generate, count: 96, seed: 2 }
  drawn: { uses: generate, count: 204, seed: 3 }
  validation: { uses: generate, count: 48, seed: 4 }
  # Two seeds can draw the same task.
  test: { uses: filter, tasks: drawn, without: [examples, practice, validation] }

  traces: { uses: solve, tasks: examples, harness: oracle, play_as: command_tags, prompts: terse, attempts: 1 }

  sft:
    uses: sft
    model: base
    episodes: traces
    epochs: 4
    batch_size: 4
    learning_rate: 2.0e-4
    validation:
      <<: &solver
        harness: command_tags
        prompts: terse
        max_steps: 3
        max_tokens: 32
        max_output_chars: 120
        command_timeout_s: 5
      tasks: validation
      every: 6

  rl: &rl
    <<: *solver
    uses: rl
    model: sft
    tasks: practice
    steps: 16
    group_size: 4
    # One wave of episodes for each step, so that the learner samples them all in the same passes.
    groups_per_step: 12
    max_groups_per_step: 12
    learning_rate: 2.5e-5
    async_steps: 0 # Two cores have nothing to spare for rollouts during a step.
    sweep: { seed: [1, 2, 3] }

  control: { <<: *rl, shuffle_rewards: true, sweep: { seed: [1] } }

  scores:
    <<: *solver
    uses: evaluate
    models: [sft, rl, control]
    suites:
      test: { tasks: test, attempts: 1 }
