# Proves vLLM, its logprobs and its weight updates before days are spent on them. The stage that fails names the fault.
#
#   tmax run gpu-check --fresh logprobs_agree
#
# Without --fresh, an earlier pass would be reused. To check your own cluster and model, extend this recipe
# with your `gpus` and `models.base`.
name: gpu-check

gpus:
  sampler: { engine: vllm }

models:
  base: { provider: huggingface, model: Qwen/Qwen3-0.6B }

stages:
  tasks: { uses: generate, templates: starter, count: 8 }

  # vLLM starts, and the learner gives its tokens the same logprobs from the same weights.
  logprobs_agree: &check
    uses: rl
    model: base
    tasks: tasks
    reward: ./rewards/noise.js
    steps: 1
    group_size: 8
    groups_per_step: 2
    async_steps: 0
    max_steps: 2
    max_tokens: 256
    max_context_tokens: 4096
    temperature: 0.5 # At 1, logprobs from before the temperature would pass too.
    max_logprob_mismatch: 0.05

  # The rate is so high that a sampler which misses an update no longer agrees at the next step.
  weights_update:
    <<: *check
    model: logprobs_agree
    steps: 3
    learning_rate: 1.0e-4
