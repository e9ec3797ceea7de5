/** What the engine and the learner say to each other. `learner/tmax_learner/protocol.py` is the other side. */
import type { Precision } from '../../schemas/stages/index.ts';

/** `token`: every trained token weighs the same. `sequence`: every sequence with a trained token does. */
export type Reduction = 'token' | 'sequence';

/** With `d` the log-ratio of policy to reference, and `r` the ratio to the behaviour policy. */
export type KlEstimator =
  | 'k1' // d
  | 'k2' // d² / 2
  | 'k3' // exp(-d) - 1 + d
  | 'importance'; // r d

interface PolicySettings {
  /** The one that the tokens were sampled at. */
  temperature: number;
  /** A penalty on leaving `LearnerOptions.reference`. */
  kl?: { coefficient: number; estimator: KlEstimator };
}

/** `value` trains the critic and all others the policy, so PPO gives each its own mini-batches and learning rate. */
export type Loss = { reduction: Reduction } & (
  | { kind: 'sft' }
  | ({ kind: 'dppo'; divergence: 'tv' | 'kl'; threshold: number } & PolicySettings)
  | ({ kind: 'grpo' | 'ppo'; clip_low: number; clip_high: number } & PolicySettings)
  | { kind: 'value'; value_clip: number }
);

/** One line of a batch file. Every array has one entry per token, and is read only where `mask` is 1. */
export interface TrainingSequence {
  tokens: number[];
  /** 1 where a token is trained on; never the first. */
  mask: number[];
  /** The behaviour policy's. Policy losses need them, and `advantage`. */
  logprobs?: number[];
  advantage?: number | number[];
  /** What `/values` gave before this batch's updates. The `value` loss needs them, and `returns`. */
  values?: number[];
  returns?: number[];
}

export interface BatchFile {
  /** The absolute path of a JSONL file of `TrainingSequence`s that every rank can read. */
  batch: string;
  /** The lines to use, counted from 0. All by default. */
  lines?: number[];
}

export interface TrainRequest extends BatchFile {
  /** Must be `updates + 1`, or the status is 409: no client can train a batch twice. */
  update: number;
  loss: Loss;
  learning_rate: number;
  weight_decay: number;
  max_grad_norm: number;
}

export interface Progress {
  /** Optimiser steps so far, the policy's and the critic's together. `resume` restores it; otherwise it starts at 0. */
  updates: number;
}

/** `loss` is the objective under its reduction. The other means are over trained tokens. */
export type TrainMetrics = {
  loss: number;
  /** Before clipping. */
  grad_norm: number;
  tokens: number;
  trained_tokens: number;
  seconds: number;
  /** Policy losses and `value`: the share of tokens that the trust region or the clip left alone. */
  kept_fraction?: number;
  /** Policy losses. */
  entropy?: number;
  logprob_diff_mean?: number;
  logprob_diff_max?: number;
  /** With `kl`: the estimate, before its coefficient. */
  kl?: number;
  /** `value`: the critic's mean prediction. */
  value_mean?: number;
  /** On CUDA: the most that any rank held during the step. */
  peak_memory_gib?: number;
};

export type TrainReply = Progress & TrainMetrics;

export interface ValuesReply {
  /** Per line, one value for each token whose `mask` is 1, in order: that of the state before the token. */
  values: number[][];
}

/** The one entry of a checkpoint that only `resume` reads. Without it, the rest is still a model folder. */
export const OPTIMIZER_FOLDER = 'optimizer';

export interface SaveRequest {
  /** An empty folder that every rank can write. It gets a plain Hugging Face model, with any LoRA adapter merged in. */
  dir: string;
  /** Also writes `OPTIMIZER_FOLDER`, which any number of ranks can resume from. */
  optimizer: boolean;
  /** `float32` by default. `bfloat16` halves a copy that is only served, and cannot go with `optimizer`. */
  precision?: 'float32' | 'bfloat16';
}

export interface Status extends Progress {
  device: 'cpu' | 'cuda';
  precision: 'float32' | 'bfloat16';
  ranks: number;
}

/** The content of `ready_file`. */
export interface Ready extends Status {
  /** The address that it listens on, or the machine's name when that is every address. */
  host: string;
  port: number;
  /** What its user should know before training starts, such as kernels that are missing. */
  warnings: string[];
}

/** Each is a JSON `POST` with the bearer token whose digest is `TMAX_TOKEN_SHA256`. They run one at a time. */
export interface Routes {
  '/train': { request: TrainRequest; reply: TrainReply };
  '/values': { request: BatchFile; reply: ValuesReply };
  '/save': { request: SaveRequest; reply: Progress };
  /** It waits behind a running step, and so sees that step's outcome. */
  '/status': { request: Record<string, never>; reply: Status };
}

export interface Lora {
  rank: number;
  alpha: number;
  /** Applies to `sft` only: a policy loss must see the policy that sampled. */
  dropout: number;
  /** Names of linear modules, such as `q_proj`. By default, all but the head. */
  targets?: string[];
}

export interface LearnerOptions {
  folder: string;
  precision: Precision;
  /** Goes on from `OPTIMIZER_FOLDER` in `folder`. Give the `lora` and `critic` that it was saved with. */
  resume?: boolean;
  /** Seeds LoRA, and the completions that bring no seed. */
  seed?: number;
  /** Whether logits escape rounding to bfloat16. True by default. */
  fp32_head?: boolean;
  lora?: Lora;
  /** The frozen model of `kl`: the folder that the stage started from, after a resume too. */
  reference?: string;
  /** Keeps a critic, which starts from the policy's weights. */
  critic?: boolean;
  /** The most tokens that one pass packs together. */
  row_tokens?: number;
  /** Loopback by default. */
  host?: string;
  /** Gets `Ready`, atomically. */
  ready_file: string;
}

/** What follows `python`, or `python -m torch.distributed.run` and its options. */
export function learnerArguments({ folder, lora, fp32_head, ...rest }: LearnerOptions): string[] {
  const { precision, resume, seed, reference, critic, row_tokens, host, ready_file } = rest;
  const options = {
    model: folder,
    precision,
    resume,
    seed,
    'no-fp32-head': fp32_head === false,
    lora: lora && JSON.stringify(lora),
    reference,
    critic,
    'row-tokens': row_tokens,
    host,
    'ready-file': ready_file,
  };
  const flags = Object.entries(options).flatMap(([name, value]) => {
    if (value === undefined || value === false) return [];
    return value === true ? `--${name}` : `--${name}=${value}`;
  });
  return ['-m', 'tmax_learner', ...flags];
}
