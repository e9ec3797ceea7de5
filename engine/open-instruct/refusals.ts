import { isDeepStrictEqual } from 'node:util';
import type { Gpus } from '../../schemas/gpus.ts';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { RlStage } from '../../schemas/stages/rl.ts';
import { SftStage } from '../../schemas/stages/sft.ts';
import { shippedPrompts } from '../agent/prompts.ts';
import type { ResolvedSolver } from '../agent/solver.ts';
import { COMMAND_TIMEOUT_S, learnerGpus, type Rl, rlFlags, type Sft, sftFlags, sharesGpu } from './flags.ts';

/** A dotted key of the stage, and what the trainer would need of it. */
type Refusal = [key: string, need: string];

interface Place {
  gpus: Gpus;
  sandbox: SandboxSettings;
}

const OUTPUT_CHARS = 10_000;

/** The keys that reach the trainer, or have a rule below. Any other must keep its default, so a new key starts out refused. */
const SHARED = `uses seed gpus sweep trainer open_instruct model learning_rate schedule warmup_ratio weight_decay
  max_grad_norm precision fp32_head save_every keep_last tracking`;
const KNOWN = {
  sft: `${SHARED} episodes keep only_submitted min_turns max_turns max_per_task epochs batch_size max_sequence_tokens`,
  rl: `${SHARED} tasks loss divergence divergence_threshold clip_low clip_high advantages critic kl_coefficient
    kl_estimator loss_reduction update_epochs mini_batches steps group_size groups_per_step uniform_groups async_steps
    slow_groups collapse prompts max_steps max_format_errors max_output_chars command_timeout_s unsubmitted max_tokens
    max_context_tokens`,
};

const broken = (rules: [holds: boolean, ...Refusal][]): Refusal[] =>
  rules.flatMap(([holds, ...refusal]) => (holds ? [] : [refusal]));

export const refusals = async (stage: Rl | Sft, place: Place, solver?: ResolvedSolver): Promise<Refusal[]> => [
  ...sharedRefusals(stage, place),
  ...(stage.uses === 'rl' ? await rlRefusals(stage, place, solver) : sftRefusals(stage, place)),
];

function sharedRefusals(stage: Rl | Sft, place: Place): Refusal[] {
  const known = KNOWN[stage.uses].split(/\s+/);
  const schemas: Record<string, { default?: unknown }> = (stage.uses === 'rl' ? RlStage : SftStage).properties;
  const site = { ...place, seed: 0, model: '', tool_parser: '', inputs: '', scratch: '' };
  const decided = stage.uses === 'rl' ? rlFlags(stage, site) : sftFlags(stage, site);
  return broken([
    ...Object.entries(stage).map(([key, value]): [boolean, ...Refusal] => {
      const usual = schemas[key]?.default;
      return [
        known.includes(key) || value === usual,
        key,
        usual === undefined ? 'must be left out' : `must be ${usual}`,
      ];
    }),
    ...Object.keys(stage.open_instruct.flags).map((flag): [boolean, ...Refusal] => [
      !Object.hasOwn(decided, flag),
      `open_instruct.flags.${flag}`,
      "is decided by the stage's own keys",
    ]),
    [stage.precision !== 'float32', 'precision', 'must be auto or bfloat16'],
    [!stage.tracking?.wandb?.tags, 'tracking.wandb.tags', 'must be left out'],
    [place.gpus.learner.gpus > 0, 'gpus', 'must give the learner a GPU'],
  ]);
}

function sftRefusals(stage: Sft, place: Place): Refusal[] {
  const gpus = Math.max(1, learnerGpus(place.gpus));
  return broken([
    [stage.batch_size % gpus === 0, 'batch_size', `must be a multiple of the learner's ${gpus} GPUs`],
    [stage.max_grad_norm === 1, 'max_grad_norm', 'must be 1'],
    [!stage.fp32_head, 'fp32_head', 'must be false'],
  ]);
}

async function rlRefusals(stage: Rl, place: Place, solver?: ResolvedSolver): Promise<Refusal[]> {
  const { gpus, sandbox } = place;
  const { max_format_errors, max_steps, max_context_tokens, open_instruct } = stage;
  const fewestAsyncSteps = stage.uniform_groups === 'keep' ? 1 : 2;
  return [
    ...(await promptRefusals(stage, solver)),
    ...broken([
      [stage.loss !== 'ppo', 'loss', 'must be dppo or grpo'],
      [stage.unsubmitted === 'zero', 'unsubmitted', 'must be zero'],
      [stage.slow_groups === 'drop', 'slow_groups', 'must be drop'],
      [stage.collapse.action === 'ignore', 'collapse.action', 'must be ignore'],
      [stage.async_steps >= fewestAsyncSteps, 'async_steps', `must be at least ${fewestAsyncSteps}`],
      [
        max_format_errors === 1 || max_format_errors >= max_steps,
        'max_format_errors',
        'must be 1, or at least max_steps',
      ],
      [stage.command_timeout_s <= COMMAND_TIMEOUT_S, 'command_timeout_s', `must be at most ${COMMAND_TIMEOUT_S}`],
      [
        max_context_tokens > open_instruct.max_prompt_tokens,
        'max_context_tokens',
        'must be over open_instruct.max_prompt_tokens',
      ],
      [!sharesGpu(gpus) || learnerGpus(gpus) <= 1, 'gpus', 'must have sampler.engine: vllm, or a single GPU'],
      [gpus.sampler.args.length === 0, 'gpus', 'must have no sampler.args: use open_instruct.flags'],
      [
        gpus.launcher !== 'docker' || 'DOCKER_HOST' in gpus.env,
        'gpus',
        'must name an engine for the sandboxes in env.DOCKER_HOST',
      ],
      [['docker', 'podman'].includes(sandbox.backend), 'trainer', 'needs sandbox.backend to be docker or podman'],
      [sandbox.network === 'task', 'trainer', 'cannot honour sandbox.network: none'],
    ]),
  ];
}

/** The first two messages are ours to write. The trainer words all the others as TMax does. */
async function promptRefusals({ max_output_chars }: Rl, solver?: ResolvedSolver): Promise<Refusal[]> {
  if (solver?.player !== 'model' || !('prompts' in solver.harness)) return [];
  const { system, task, tmax, ...others } = solver.harness.prompts;
  const shipped = await shippedPrompts(solver.harness.name);
  return broken([
    [isDeepStrictEqual({ ...shipped, ...others }, shipped), 'prompts', 'may set only system and task'],
    [
      Math.min(max_output_chars, tmax?.observation.max_chars ?? max_output_chars) === OUTPUT_CHARS,
      'max_output_chars',
      `must be ${OUTPUT_CHARS}`,
    ],
  ]);
}
