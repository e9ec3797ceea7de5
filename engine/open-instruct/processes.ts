import { join } from 'node:path';
import type { JobProcess } from '../launchers/launcher.ts';
import { shellCommand } from '../launchers/scripts.ts';
import { shellQuote } from '../text.ts';
import {
  learnerGpus,
  type Rl,
  rlDefaults,
  rlFlags,
  SFT_DEFAULTS,
  type Sft,
  type Site,
  sftFlags,
  stateFolder,
  wordsOf,
} from './flags.ts';

const RAY_PORT = 8888;
const ACCELERATE_PORT = 29400;

export const logOf = (scratch: string, node: number): string => join(scratch, `node-${node}.log`);

/** SFT leaves no sign of its own that its weights are whole. */
export const sftMarker = (scratch: string): string => join(scratch, 'finished');

export const rlCommand = (stage: Rl, site: Site): string[] => [
  ...['python', 'open_instruct/grpo_fast.py'],
  ...wordsOf({ ...rlDefaults(stage, site), ...stage.open_instruct.flags, ...rlFlags(stage, site) }),
];

export function sftCommand(stage: Sft, site: Site, hosts: string[], node: number): string[] {
  const launch = {
    mixed_precision: 'bf16',
    num_processes: learnerGpus(site.gpus),
    use_deepspeed: [],
    deepspeed_config_file: 'configs/ds_configs/stage3_offloading_accelerate.conf',
    deepspeed_multinode_launcher: 'standard',
    ...(hosts.length > 1 && {
      num_machines: hosts.length,
      machine_rank: node,
      main_process_ip: hosts[0],
      main_process_port: ACCELERATE_PORT,
    }),
  };
  return [
    ...['accelerate', 'launch', ...wordsOf(launch), 'open_instruct/finetune.py'],
    ...wordsOf({ ...SFT_DEFAULTS, ...stage.open_instruct.flags, ...sftFlags(stage, site) }),
  ];
}

/** One for each host. The first is the one to judge by. They are the same on every try, so a later one attaches. */
export function processesOf(stage: Rl | Sft, site: Site, hosts: string[], env: Record<string, string>): JobProcess[] {
  const { folder, setup = '' } = stage.open_instruct;
  const { inputs, scratch, gpus } = site;
  return hosts.map((_, node) => {
    const lines = [
      'export PATH=$PWD/.venv/bin:$PATH PYTHONPATH=$PWD',
      // With it, the trainer uses paths and services that only its authors' site has.
      'unset BEAKER_JOB_ID',
      setup && `{ ${setup}\n} || exit`,
      ...(stage.uses === 'rl' ? rlLines(stage, site, hosts, node) : sftLines(stage, site, hosts, node)),
    ];
    return {
      name: 'open-instruct',
      node,
      command: ['bash', '-c', lines.filter(Boolean).join('\n')],
      cwd: folder,
      log: logOf(scratch, node),
      env: {
        HF_HUB_CACHE: join(inputs, 'hub'),
        HF_HUB_OFFLINE: '1',
        HF_DATASETS_CACHE: join(scratch, 'tokenized'),
        // So that the table of metrics reaches the log at once, with a line for each row.
        PYTHONUNBUFFERED: '1',
        PYTHONIOENCODING: 'utf-8',
        COLUMNS: '10000',
        ...(stage.uses === 'rl' && RL_ENV),
        ...env,
        ...gpus.env,
      },
    };
  });
}

/** SWERL_RESET_FAILURE_ZERO_REWARD is left unset: a sandbox that cannot start then ends the try, and is no reward of 0. */
const RL_ENV = {
  VLLM_ALLOW_INSECURE_SERIALIZATION: '1',
  VLLM_DISABLE_COMPILE_CACHE: '1',
  VLLM_USE_V1: '1',
  NCCL_CUMEM_ENABLE: '0',
  SWERL_DOCKER_AUTO_REMOVE: '1',
};

/** On one host, the trainer starts Ray itself. */
function rlLines(stage: Rl, site: Site, hosts: string[], node: number): string[] {
  const head = shellQuote(`${hosts[0]}:${RAY_PORT}`);
  if (node > 0) return [`for _ in {1..60}; do ray start --address=${head} --block; sleep 5; done`, 'exit 1'];
  const state = shellQuote(stateFolder(site.scratch));
  return [
    // The trainer refuses a folder with no whole state in it, such as a kill during its first save leaves.
    `[[ -e ${state}/latest ]] || rm -rf ${state}`,
    hosts.length > 1 ? `ray start --head --port=${RAY_PORT} && export RAY_ADDRESS=${head} || exit` : '',
    shellCommand(rlCommand(stage, site)),
  ];
}

const sftLines = (stage: Sft, site: Site, hosts: string[], node: number): string[] => [
  `${shellCommand(sftCommand(stage, site, hosts, node))} || exit`,
  node === 0 ? `touch ${shellQuote(sftMarker(site.scratch))}` : '',
];
