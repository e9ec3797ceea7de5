/** The trainers' flags, as they are spelled at TMax's commit 1cce58a. */
import { join } from 'node:path';
import type { Gpus } from '../../schemas/gpus.ts';
import type { Flags } from '../../schemas/open-instruct.ts';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';

export type Rl = StageSettings<'rl'>;
export type Sft = StageSettings<'sft'>;

export const ENVIRONMENT = 'swerl_vanillux_sandbox';
export const SYSTEM_PROMPT = 'system-prompt.txt';
export const COMMAND_TIMEOUT_S = 120;
const MEMORY_MB = 4096;
const KL_ESTIMATORS = ['k1', 'k2', 'k3', 'importance'];

/** What only the place and time of a run decide. */
export interface Site {
  gpus: Gpus;
  sandbox: SandboxSettings;
  seed: number;
  /** The name that the trainer finds the starting weights under. */
  model: string;
  tool_parser: string;
  /** Holds the dataset. */
  inputs: string;
  /** For all that the trainer writes. */
  scratch: string;
}

/** With no vLLM servers of its own, sampling shares the learner's GPU. */
export const sharesGpu = ({ sampler }: Gpus): boolean => sampler.engine !== 'vllm';

export const learnerGpus = ({ learner }: Gpus): number => learner.nodes * learner.gpus;

export const outputFolder = (scratch: string): string => join(scratch, 'output');
export const stateFolder = (scratch: string): string => join(scratch, 'state');

/** Every value is spelled out: a bare `--flag` could take the next word for its own. */
export const wordsOf = (flags: Flags): string[] =>
  Object.entries(flags).flatMap(([name, value]) =>
    value === undefined ? [] : [`--${name}`, ...[value].flat().map(String)],
  );

/** What `open_instruct.flags` may replace. */
const ADJUSTABLE = { exp_name: 'tmax', per_device_train_batch_size: 1, gradient_checkpointing: true };

/** The flags that the stage's settings decide. */
export function rlFlags(stage: Rl, site: Site): Flags {
  const { loss, kl_coefficient, group_size, groups_per_step, max_context_tokens, tracking } = stage;
  const { max_prompt_tokens } = stage.open_instruct;
  const { gpus, sandbox, inputs, scratch } = site;
  const replacesUniform = stage.uniform_groups !== 'keep';
  return {
    ...sharedFlags(stage, site),
    dataset_mixer_list_splits: 'train',
    max_prompt_token_length: max_prompt_tokens,
    response_length: max_context_tokens - max_prompt_tokens,
    pack_length: max_context_tokens,
    per_turn_max_tokens: stage.max_tokens,
    temperature: stage.temperature,
    max_steps: stage.max_steps,

    num_unique_prompts_rollout: groups_per_step,
    num_samples_per_prompt_rollout: group_size,
    total_episodes: stage.steps * groups_per_step * group_size,
    async_steps: stage.async_steps,
    active_sampling: unless(false, replacesUniform),
    filter_zero_std_samples: unless(true, replacesUniform),

    loss_fn: loss === 'dppo' ? 'dppo' : 'dapo',
    dppo_divergence_type: loss === 'dppo' ? stage.divergence : undefined,
    dppo_divergence_threshold: loss === 'dppo' ? stage.divergence_threshold : undefined,
    clip_lower: loss === 'dppo' ? undefined : stage.clip_low,
    clip_higher: loss === 'dppo' ? undefined : stage.clip_high,
    // DPPO refuses to start without the first, and the first without the second.
    use_vllm_logprobs: true,
    truncated_importance_sampling_ratio_cap: 0,
    advantage_normalization_type: stage.advantages === 'centred' ? 'centered' : 'standard',
    loss_denominator: unless('token', stage.loss_reduction),
    beta: kl_coefficient,
    kl_estimator: kl_coefficient > 0 ? KL_ESTIMATORS.indexOf(stage.kl_estimator) : undefined,
    lm_head_fp32: stage.fp32_head,
    num_epochs: stage.update_epochs,
    num_mini_batches: unless(1, stage.mini_batches),
    warmup_ratio: unless(0, stage.warmup_ratio),
    weight_decay: unless(0, stage.weight_decay),
    max_grad_norm: unless(1, stage.max_grad_norm),

    tools: ENVIRONMENT,
    tool_configs: JSON.stringify({
      task_data_dir: join(inputs, 'tasks'),
      timeout: unless(COMMAND_TIMEOUT_S, stage.command_timeout_s),
      mem_limit: sandbox.memory_mb === MEMORY_MB ? undefined : `${sandbox.memory_mb}m`,
      tool_call_format_error_feedback: unless(false, stage.max_format_errors > 1),
    }),
    system_prompt_override_file: join(inputs, SYSTEM_PROMPT),
    pool_size: sandbox.concurrency,

    num_learners_per_node: Array(gpus.learner.nodes).fill(gpus.learner.gpus),
    vllm_num_engines: sharesGpu(gpus) ? 1 : gpus.sampler.replicas,
    vllm_tensor_parallel_size: sharesGpu(gpus) ? 1 : gpus.sampler.tensor_parallel,
    single_gpu_mode: unless(false, sharesGpu(gpus)),

    save_freq: stage.save_every,
    // Without it, nothing is saved to resume from.
    checkpoint_state_dir: stateFolder(scratch),
    rollouts_save_path: join(scratch, 'rollouts'),
    try_launch_beaker_eval_jobs_on_weka: false,
    wandb_project: tracking?.wandb?.project,
  };
}

/** The rest of TMax's scripts, which `open_instruct.flags` may replace. */
export const rlDefaults = (stage: Rl, { gpus, tool_parser }: Site): Flags => ({
  ...ADJUSTABLE,
  tool_parser_type: tool_parser,
  deepspeed_stage: 3,
  // The tiled loss has only one estimator.
  use_liger_grpo_loss: stage.kl_coefficient === 0 || stage.kl_estimator === 'k3',
  liger_grpo_loss_chunk_size: 8,
  inflight_updates: true,
  verification_reward: 1,
  vllm_enable_prefix_caching: true,
  vllm_gdn_prefill_backend: 'triton',
  ...(sharesGpu(gpus) && { vllm_sync_backend: 'gloo', vllm_gpu_memory_utilization: 0.3, vllm_enforce_eager: true }),
  backend_timeout: 1200,
  checkpoint_state_freq: 10,
  local_eval_every: 10,
  save_traces: true,
  save_trainer_logprobs: !sharesGpu(gpus),
  // It would listen on every interface, with no password.
  enable_queue_dashboard: false,
});

export const sftFlags = (stage: Sft, site: Site): Flags => ({
  ...sharedFlags(stage, site),
  tokenizer_name: site.model,
  max_seq_length: stage.max_sequence_tokens,
  per_device_train_batch_size: 1,
  gradient_accumulation_steps: stage.batch_size / learnerGpus(site.gpus),
  num_train_epochs: stage.epochs,
  warmup_ratio: stage.warmup_ratio,
  weight_decay: stage.weight_decay,
  logging_steps: 1,
  // Without it, nothing is saved to resume from.
  checkpointing_steps: stage.save_every,
  keep_last_n_checkpoints: unless(3, stage.keep_last),
  try_launch_beaker_eval_jobs: false,
  report_to: stage.tracking?.wandb && 'wandb',
  wandb_project_name: stage.tracking?.wandb?.project,
});

export const SFT_DEFAULTS: Flags = ADJUSTABLE;

const sharedFlags = (stage: Rl | Sft, { model, seed, inputs, scratch }: Site): Flags => ({
  model_name_or_path: model,
  // Without the point, the amount would be a number of rows.
  dataset_mixer_list: [join(inputs, 'dataset'), '1.0'],
  dataset_local_cache_dir: join(scratch, 'tokenized'),
  output_dir: outputFolder(scratch),
  seed,
  learning_rate: stage.learning_rate,
  // Transformers' `constant` ignores a warm-up.
  lr_scheduler_type: stage.schedule === 'constant' && stage.warmup_ratio > 0 ? 'constant_with_warmup' : stage.schedule,
  push_to_hub: false,
  with_tracking: stage.tracking?.wandb && true,
  wandb_entity: stage.tracking?.wandb?.entity,
});

/** Leaves out a value that is the trainer's own default. */
const unless = <T>(usual: T, value: T): T | undefined => (value === usual ? undefined : value);
