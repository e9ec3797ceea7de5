// Stands in for `python open_instruct/grpo_fast.py`, `accelerate launch` and `ray`: it reads, writes, logs and refuses as they do.
import assert from 'node:assert';
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';

const [program, ...words] = process.argv.slice(2);
const flags = {};
for (const word of words) {
  if (word.startsWith('--')) flags[word.slice(2)] = [];
  else Object.values(flags).at(-1)?.push(word);
}
const one = (name) => flags[name]?.[0];
const record = (more) =>
  fs.appendFileSync('calls.jsonl', `${JSON.stringify({ program, flags, env: process.env, ...more })}\n`);

function write(path, text = '') {
  fs.mkdirSync(join(path, '..'), { recursive: true });
  fs.writeFileSync(path, text);
}

/** Exits if the test has left a file of this name, and only once. */
function mayCrash(point) {
  if (!fs.existsSync(`crash-${point}`)) return;
  fs.rmSync(`crash-${point}`);
  process.exit(1);
}

function start() {
  const repo = join(process.env.HF_HUB_CACHE, `models--${one('model_name_or_path').replace('/', '--')}`);
  const model = join(repo, 'snapshots', fs.readFileSync(join(repo, 'refs/main'), 'utf8'));
  const lines = fs.readFileSync(join(one('dataset_mixer_list'), 'train.jsonl'), 'utf8');
  const rows = lines.trim().split('\n').map(JSON.parse);
  const weights = fs.readFileSync(join(model, 'model.safetensors'), 'utf8');
  const save = (folder, step) => {
    for (const name of ['config.json', 'tokenizer.json', 'tokenizer_config.json'])
      write(join(folder, name), fs.readFileSync(join(model, name)));
    write(join(folder, 'model.safetensors'), `${weights} > ${program} ${step}`);
  };
  return { rows, save };
}

function sft() {
  const { rows, save } = start();
  record({ rows });
  if (Number(one('machine_rank'))) return;
  console.log('2027-01-01 - INFO - finetune.py:795 -   Total optimization steps = 2');
  for (const step of [1, 2])
    console.log(
      `\r 50%|█| 1/2\r2027-01-01 - INFO - finetune.py:1027 -   Step: ${step}, LR: 1e-05, Loss: ${1 / step}, TPS: 9.5`,
    );
  save(join(one('output_dir'), one('exp_name')), 2);
}

function rl() {
  const { rows, save } = start();
  const tasks = JSON.parse(one('tool_configs')).task_data_dir;
  const state = one('checkpoint_state_dir');
  const states = fs.existsSync(state) ? fs.readdirSync(state).filter((name) => name !== 'latest') : undefined;
  assert(states?.length !== 0, 'Failed to load checkpoint');
  const resumed = Math.max(0, ...(states ?? []).map((name) => Number(name.slice('global_step'.length))));
  const files = rows.map(({ env_config }) =>
    fs.readdirSync(join(tasks, env_config.task_id), { recursive: true }).sort(),
  );
  record({ rows, files, resumed });
  for (const { env_config } of process.env.DOCKER_HOST ? rows : [])
    execFileSync('docker', ['inspect', env_config.image]);

  const steps = one('total_episodes') / one('num_unique_prompts_rollout') / one('num_samples_per_prompt_rollout');
  assert(resumed < steps, "Training didn't run since resume_training_step > args.num_training_steps");
  const run = join(one('output_dir'), `${one('exp_name')}__${one('seed')}__${Date.now()}`);
  const saveWhole = (folder, step) => {
    save(folder, step);
    write(join(folder, '.checkpoint_complete'));
  };
  for (let step = resumed + 1; step <= steps; step++) {
    if (step % one('save_freq') === 0) saveWhole(join(`${run}_checkpoints`, `step_${step}`), step);
    console.log(`╭── Metrics ──╮
│  other  episode: 8 | training_step: ${step} | scores: 0.90 | lr: 1.00e-06  │
│  val    avg_group_performance_pre_filter: 0.${step}0                      │
╰─────────────╯`);
    if (step % one('checkpoint_state_freq') === 0) {
      write(join(state, `global_step${step}`, 'optimizer'));
      write(join(state, 'latest'));
    }
    mayCrash(step);
  }
  saveWhole(run, steps);
  mayCrash('in-clean-up');
}

function ray() {
  record();
  if (flags.block) setInterval(() => {}, 1000);
}

({ accelerate: sft, python: rl, ray })[program]();
