# Endless Terminals' PPO for Qwen2.5-7B-Instruct, on this machine's 8 GPUs: 4 train and 4 sample.
# Its Llama-3.2-3B-Instruct run has temperature 0.7, max_grad_norm 1 and 10 warm-up steps.
name: endless-terminals

sandbox: { concurrency: 256 }

gpus:
  learner: { gpus: 4 }
  sampler: { engine: vllm, replicas: 4 }

models:
  base: { provider: huggingface, model: Qwen/Qwen2.5-7B-Instruct }

stages:
  all: { uses: import, from: obiwan96/endless-terminals }
  held-out: { uses: filter, tasks: all, sample: 100 }
  tasks: { uses: filter, tasks: all, without: held-out }

  policy:
    uses: rl
    model: base
    tasks: tasks
    loss: ppo
    clip_high: 0.28
    loss_reduction: sequence
    update_epochs: 2
    learning_rate: 5.0e-7
    critic: { learning_rate: 1.0e-6 }
    warmup_steps: 20
    weight_decay: 0.01
    max_grad_norm: 0.1
    fp32_head: false
    groups_per_step: 16
    group_size: 16
    # 10 passes over about 2,300 tasks.
    steps: 1440
    async_steps: 0
    collapse: { action: ignore }
    <<: &episodes
      harness: command_tags
      temperature: 0.6
      max_steps: 16
      max_tokens: 2048
      max_context_tokens: 16384
      command_timeout_s: 10
      max_output_chars: 50000
      # Unlike TMax, it runs the tests at the turn limit.
      unsubmitted: grade

  scores:
    uses: evaluate
    models: [base, policy]
    suites:
      held-out: { tasks: held-out }
    <<: *episodes
