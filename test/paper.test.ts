import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { locateWeights } from '../engine/models/source.ts';
import { describeModel } from '../engine/open-instruct/model-cache.ts';
import { rlCommand, sftCommand } from '../engine/open-instruct/processes.ts';
import { Layers } from '../engine/recipe/layers.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import { violations } from '../engine/recipe/validate.ts';
import { place } from '../engine/serving/placement.ts';
import { Recipe } from '../schemas/recipe.ts';
import { fakeWeights } from './support/fake-weights.ts';
import { hubServer } from './support/hub-server.ts';
import { project, task } from './support/project.ts';

afterEach(() => vi.unstubAllEnvs());

const PROMPTS = {
  system_template: '',
  instance_template: '{{task}}',
  observation: { too_long_hint: 'Cut.' },
  format_error_template: '?',
};

/** A shipped recipe, with local stand-ins for its models, datasets, tasks and prompt file. */
async function load(name, changes = {}) {
  const [hub, folder] = [await hubServer(), await project({ ...task('a'), 'prompts.yaml': PROMPTS })];
  for (const [key, value] of Object.entries({ ...hub.env(folder), TMAX_HOME: folder.home })) vi.stubEnv(key, value);
  const recipe = `paper/${name}`;
  const { data } = await Layers.read(recipe, [], folder.root);
  expect(violations(Recipe, data)).toEqual([]);

  const { model } = data.models.base;
  hub.put(`models/${model}`, fakeWeights(/Qwen3\.[56]/.test(model) ? 'qwen3_5' : 'qwen3'));
  const set = {};
  for (const [stage, { uses, prompts, episodes = [] }] of Object.entries(data.stages)) {
    if (uses === 'import') set[`stages.${stage}.from`] = join(folder.root, 'tasks');
    if (prompts) set[`stages.${stage}.prompts`] = join(folder.root, 'prompts.yaml');
    for (const { dataset, config = 'default' } of episodes)
      hub.put(`datasets/${dataset}`, {
        'train.jsonl': '',
        'README.md': `---\nconfigs: [{ config_name: ${config} }]\n---`,
      });
  }
  return loadRecipe({ recipe, set: { ...set, ...changes } });
}

const overlays = (await readdir('recipes/paper')).filter((file) => file !== 'base.yaml');

test.for(overlays)('paper/%s is valid', async (file) => {
  const { name, stages } = await load(file.replace('.yaml', ''));
  expect(`${name}.yaml`).toBe(file);
  expect(stages.map(({ uses }) => uses)).toContain('rl');
});

const THEIRS = { trainer: 'open_instruct', validation: null, tracking: { wandb: { project: 'P' } } };

/** Values are compared as the trainer would read them, except that an amount's point matters. */
function parse(words) {
  const entries = ` ${words}`.split(/\s+--/).map((part) => part.trim().split(/\s+/));
  const read = (values) =>
    values.length === 1 && values[0].match(/^[\d.e-]+$/) ? Number(values[0]) : values.join(' ');
  return Object.fromEntries(entries.map(([name, ...values]) => [name, read(values) === '' ? 'true' : read(values)]));
}

async function commandOf(recipe, stageName, changes = {}) {
  const { stages, sandbox } = await load(recipe, { [`stages.${stageName}`]: { ...THEIRS, ...changes } });
  const { settings, gpus, seed, uses } = stages.find(({ name }) => name === stageName);
  const [base] = stages.flatMap(({ models }) => models);
  const weights = await locateWeights(base, {}).folder(new AbortController().signal);
  const model = await describeModel(weights, settings.training.model.hub?.repo);
  const site = { ...model, gpus, sandbox, seed, inputs: 'IN', scratch: 'OUT' };
  const { nodes, gpus_per_node } = place(gpus, { trains: true, samples: uses === 'rl' });
  const hosts = Array(nodes).fill('HEAD');
  const words = uses === 'rl' ? rlCommand(settings.handover, site) : sftCommand(settings.handover, site, hosts, 3);
  return { shape: `${nodes}x${gpus_per_node}`, words: words.join(' ') };
}

// The values of TMax's scripts at commit 1cce58a. Paths are ours, and `tool_configs` leaves out two keys that do nothing.
const RL = `--dataset_mixer_list IN/dataset 1.0 --dataset_mixer_list_splits train --max_prompt_token_length 2048 --seed 42
  --learning_rate 1e-6 --lr_scheduler_type constant --num_epochs 1 --per_device_train_batch_size 1 --deepspeed_stage 3
  --gradient_checkpointing --loss_fn dppo --dppo_divergence_type tv --dppo_divergence_threshold 0.1 --beta 0.0
  --use_vllm_logprobs true --truncated_importance_sampling_ratio_cap 0.0 --advantage_normalization_type centered
  --lm_head_fp32 true --use_liger_grpo_loss --liger_grpo_loss_chunk_size 8 --temperature 1.0 --async_steps 4
  --inflight_updates true --vllm_tensor_parallel_size 1 --vllm_enable_prefix_caching --vllm_gdn_prefill_backend triton
  --tools swerl_vanillux_sandbox --tool_configs {"task_data_dir":"IN/tasks"} --max_steps 64 --verification_reward 1.0
  --system_prompt_override_file IN/system-prompt.txt --backend_timeout 1200 --checkpoint_state_freq 10 --save_freq 20
  --local_eval_every 10 --push_to_hub false --with_tracking --save_traces --tool_parser_type vllm_qwen3_xml
  --rollouts_save_path OUT/rollouts --output_dir OUT/output --try_launch_beaker_eval_jobs_on_weka false`;
const CLUSTER = `--per_turn_max_tokens 16384 --response_length 65536 --pack_length 67584 --num_unique_prompts_rollout 8
  --num_samples_per_prompt_rollout 32 --total_episodes 128000 --num_learners_per_node 8 8 --sequence_parallel_size 4
  --vllm_num_engines 48 --pool_size 512 --active_sampling --save_trainer_logprobs true`;
const ONE_GPU = `--per_turn_max_tokens 4096 --response_length 8192 --pack_length 10240 --num_unique_prompts_rollout 1
  --num_samples_per_prompt_rollout 8 --total_episodes 32 --num_learners_per_node 1 --vllm_num_engines 1 --pool_size 16
  --save_trainer_logprobs false --single_gpu_mode --vllm_sync_backend gloo --vllm_gpu_memory_utilization 0.3
  --vllm_enforce_eager --filter_zero_std_samples false`;
const RL_ADDED = `--checkpoint_state_dir OUT/state --dataset_local_cache_dir OUT/tokenized --wandb_project P
  --enable_queue_dashboard false`;

test.for([
  ['tmax-2b', '4x8', 'hamishivi/Qwen3.5-2B', 'swerl_qwen35_2b_fp32lm_dppo', `${CLUSTER} --vllm_num_engines 16`],
  ['tmax-4b', '4x8', 'hamishivi/Qwen3.5-4B', 'qwen35_4b_dppo', `${CLUSTER} --vllm_num_engines 16`],
  ['tmax-9b', '8x8', 'hamishivi/Qwen3.5-9B', 'qwen35_9b_dppo', CLUSTER],
  [
    'tmax-27b-fork',
    '8x8',
    'Qwen/Qwen3.6-27B',
    'qwen36_27b_dppo',
    `${CLUSTER} --pool_size 768 --gather_whole_model false --deepspeed_zpg 1`,
  ],
  ['qwen3-8b', '8x8', 'tmax/start', 'qwen3_8b_dppo', `${CLUSTER} --tool_parser_type vllm_hermes`],
  ['one-gpu', '1x1', 'hamishivi/Qwen3.5-2B', 'qwen35_2b_dppo_1gpu', ONE_GPU],
])("%s gives the flags of TMax's RL script", async ([recipe, shape, model, name, own]) => {
  const command = await commandOf(recipe, 'policy');
  const script = `python open_instruct/grpo_fast.py ${RL} ${RL_ADDED} ${own} --model_name_or_path ${model} --exp_name ${name}`;
  expect([command.shape, parse(command.words)]).toEqual([shape, parse(script)]);
});

// Without --use_flash_attn, which the scripts pass and the trainer no longer has.
const SFT = `accelerate launch --mixed_precision bf16 --num_processes 32 --use_deepspeed
  --deepspeed_config_file configs/ds_configs/stage3_offloading_accelerate.conf --deepspeed_multinode_launcher standard
  --num_machines 4 --machine_rank 3 --main_process_ip HEAD --main_process_port 29400 open_instruct/finetune.py
  --dataset_mixer_list IN/dataset 1.0 --max_seq_length 32768 --per_device_train_batch_size 1
  --gradient_accumulation_steps 4 --learning_rate 2e-5 --lr_scheduler_type linear --warmup_ratio 0.03 --weight_decay 0.0
  --num_train_epochs 2 --gradient_checkpointing --report_to wandb --with_tracking --logging_steps 1 --seed 42`;
const SFT_ADDED = `--push_to_hub false --try_launch_beaker_eval_jobs false --output_dir OUT/output --checkpointing_steps 50
  --dataset_local_cache_dir OUT/tokenized --wandb_project_name P`;

test.for([
  ['qwen3-8b', 'Qwen/Qwen3-8B', 'sft_qwen3_8b_tmax --add_bos'],
  ['qwen3-8b-big-sft', 'Qwen/Qwen3-8B', 'sft_qwen3_8b_big'],
  ['tmax-9b-sft', 'hamishivi/Qwen3.5-9B', 'sft_qwen35_9b_small --add_bos'],
  ['tmax-9b-big-sft', 'hamishivi/Qwen3.5-9B', 'sft_qwen35_9b_big'],
])("%s gives the flags of TMax's SFT script", async ([recipe, model, own]) => {
  const command = await commandOf(recipe, 'warm');
  const script = `${SFT} ${SFT_ADDED} --model_name_or_path ${model} --tokenizer_name ${model} --exp_name ${own}`;
  expect([command.shape, parse(command.words)]).toEqual(['4x8', parse(script)]);
});

test("other settings reach TMax's trainer", async () => {
  const { words } = await commandOf('tmax-9b', 'policy', {
    ...{ loss: 'grpo', clip_high: 0.3, advantages: 'standard', kl_coefficient: 0.01, kl_estimator: 'k1' },
    ...{ mini_batches: 2, loss_reduction: 'sequence', command_timeout_s: 30, max_format_errors: 64 },
  });
  expect(parse(words)).toMatchObject({
    ...{ loss_fn: 'dapo', clip_lower: 0.2, clip_higher: 0.3, advantage_normalization_type: 'standard' },
    ...{ beta: 0.01, kl_estimator: 0, use_liger_grpo_loss: 'false', num_mini_batches: 2, loss_denominator: 'sequence' },
    tool_configs: '{"task_data_dir":"IN/tasks","timeout":30,"tool_call_format_error_feedback":true}',
  });
});

test.for(['warm', 'policy'])("a constant schedule keeps its warm-up in TMax's trainer: %s", async (stage) => {
  const { words } = await commandOf('qwen3-8b', stage, { schedule: 'constant', warmup_ratio: 0.1 });
  expect(parse(words)).toMatchObject({ lr_scheduler_type: 'constant_with_warmup', warmup_ratio: 0.1 });
});

test("each setting that TMax's trainer cannot honour is refused by name", async () => {
  const warm = { lora: {}, overlong: 'drop', batch_size: 100, loss_reduction: 'token' };
  const policy = {
    ...{ loss: 'ppo', unsubmitted: 'grade', temperature: 0.7, async_steps: 0, max_format_errors: 3 },
    ...{ command_timeout_s: 600, slow_groups: 'wait', shuffle_rewards: true, precision: 'float32' },
  };
  const trainer = 'open_instruct';
  const changes = {
    'stages.warm': { trainer, ...warm },
    'stages.policy': { trainer, ...policy, open_instruct: { flags: { learning_rate: 1 } } },
    'sandbox.network': 'none',
  };
  const { lines } = await load('qwen3-8b', changes).catch((error) => error);
  expect(lines.map((line) => /stages\.([\w.]+)/.exec(line)[1]).sort()).toEqual(
    [
      ...Object.keys(warm).map((key) => `warm.${key}`),
      ...[...Object.keys(policy), 'validation', 'trainer', 'open_instruct.flags.learning_rate'].map(
        (key) => `policy.${key}`,
      ),
    ].sort(),
  );
});
