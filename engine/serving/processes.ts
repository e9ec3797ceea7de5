import { randomInt } from 'node:crypto';
import { basename, delimiter, dirname, join } from 'node:path';
import type { Gpus } from '../../schemas/gpus.ts';
import { pythonFor } from '../hosts/python.ts';
import { type GpuJob, type JobProcess, LOOPBACK } from '../launchers/launcher.ts';
import { packagePath } from '../paths.ts';
import type { Placement } from './placement.ts';
import { type LearnerOptions, learnerArguments } from './protocol.ts';
import { vllmCommand, vllmEnvironment } from './vllm.ts';

/** The weights, and how the learner holds them. Where it listens is not the caller's to say. */
export type WeightsOptions = Omit<LearnerOptions, 'host' | 'ready_file' | 'row_tokens'>;

export interface Launch {
  job: GpuJob;
  gpus: Gpus;
  placement: Placement;
  weights: WeightsOptions;
  context_tokens: number;
  token_sha256: string;
  ready_file: string;
  logPath(name: string): string;
}

/** Below the ports that systems hand out by themselves. A clash fails one try, and the next draws again. */
const PORTS = [20_000, 30_000] as const;

/** Any store of torchrun's own would listen on every address. With these it uses a file, and rank 0 opens the store. */
const ONE_HOST = {
  flags: ['--rdzv-backend=c10d', '--rdzv-conf=store_type=file', `--local-addr=${LOOPBACK}`],
  env: { TORCH_DISABLE_SHARE_RDZV_TCP_STORE: '1', NCCL_SOCKET_IFNAME: 'lo' },
};

export const servedPrecision = ({ precision }: WeightsOptions) => (precision === 'float32' ? precision : 'bfloat16');

/** A Hub snapshot's files are links into the folder two levels up. */
export const mountOf = (path: string): string =>
  basename(dirname(path)) === 'snapshots' ? join(path, '..', '..') : path;

/** What the processes read besides the store. */
export const mountsFor = ({ folder, reference }: WeightsOptions): string[] =>
  [packagePath('learner'), folder, reference ?? folder].map(mountOf);

/** The learner's processes, then vLLM's, with the port of each vLLM server. */
export async function processesOf(launch: Launch): Promise<(JobProcess & { port?: number })[]> {
  const { job, gpus, placement, weights, context_tokens, ready_file, logPath } = launch;
  const host = job.hosts.every((name) => name === LOOPBACK) ? LOOPBACK : '0.0.0.0';
  const firstPort = randomInt(...PORTS);
  const env = {
    ...gpus.env,
    PYTHONPATH: [packagePath('learner'), ...(gpus.env.PYTHONPATH ? [gpus.env.PYTHONPATH] : [])].join(delimiter),
    TMAX_TOKEN_SHA256: launch.token_sha256,
  };

  const learners = placement.learner.map(async ({ node, gpus: own }) => {
    const name = node === 0 ? 'learner' : `learner-${node}`;
    const ranks = Math.max(1, own.count);
    const nodes = placement.learner.length;
    const meeting =
      nodes > 1
        ? [`--node-rank=${node}`, `--master-addr=${job.hosts[0]}`, `--master-port=${firstPort}`]
        : ONE_HOST.flags;
    const torchrun = ['-m', 'torch.distributed.run', `--nnodes=${nodes}`, `--nproc-per-node=${ranks}`, ...meeting];
    const command = [
      await pythonFor(gpus),
      ...(nodes * ranks > 1 ? torchrun : []),
      ...learnerArguments({ ...weights, row_tokens: gpus.learner.row_tokens, host, ready_file }),
    ];
    const ownEnv = { ...env, ...(nodes === 1 && ONE_HOST.env) };
    return { name, node, gpus: own, command, env: ownEnv, cwd: packagePath('learner'), log: logPath(`${name}.log`) };
  });

  const replicas = placement.replicas.map((place, index) => {
    const name = `vllm-${index}`;
    const port = firstPort + 1 + index;
    const { folder, fp32_head = true } = weights;
    const dtype = servedPrecision(weights);
    return {
      ...place,
      name,
      port,
      command: vllmCommand(gpus.sampler, { folder, dtype, fp32_head, context_tokens, host, port }),
      env: { ...env, ...vllmEnvironment({ updates: placement.learner.length > 0 }) },
      log: logPath(`${name}.log`),
    };
  });
  return [...(await Promise.all(learners)), ...replicas];
}
