import { relative } from 'node:path';
import type { Beaker } from '../../schemas/beaker.ts';
import { FatalError } from '../errors.ts';
import type { Submission } from './scheduled.ts';

const NANOSECONDS = 1e9;
const BEAKER_IMAGE = 'beaker://';

/** Gives the node its number and the name that others reach it by. A lone task has no replica rank. */
const ENTRY =
  'export TMAX_NODE_RANK=${BEAKER_REPLICA_RANK:-0} HOSTNAME=${BEAKER_NODE_HOSTNAME:-$HOSTNAME}; exec "$@" >>"$0" 2>&1';

/** An experiment with one task, replicated over the nodes. */
export function experimentSpec(settings: Beaker, submission: Submission, start_timeout_s: number): object {
  const { image, priority, weka, host_paths, secrets } = settings;
  const { nodes, gpus_per_node, command, log } = submission;
  checkReach(settings, submission);
  const nested = settings.subcontainers ? ['BEAKER_ALLOW_SUBCONTAINERS', 'BEAKER_SKIP_DOCKER_SOCKET'] : [];
  const task = {
    name: 'gpus',
    image: image.startsWith(BEAKER_IMAGE) ? { beaker: image.slice(BEAKER_IMAGE.length) } : { docker: image },
    command: ['/bin/bash', '-c', ENTRY, log],
    arguments: command,
    envVars: [
      ...nested.map((name) => ({ name, value: '1' })),
      ...Object.entries(secrets).map(([name, secret]) => ({ name, secret })),
    ],
    datasets: [
      ...Object.entries(weka).map(([bucket, mountPath]) => ({ mountPath, source: { weka: bucket } })),
      ...host_paths.map((mountPath) => ({ mountPath, source: { hostPath: mountPath } })),
    ],
    constraints: { cluster: settings.clusters },
    resources: { gpuCount: gpus_per_node, sharedMemory: settings.shared_memory },
    // Beaker would resume on other hosts, behind the worker's back. The stage's next try submits a new job instead.
    context: { priority, minRuntime: settings.min_runtime_s * NANOSECONDS, autoResume: false },
    hostNetworking: true,
    leaderSelection: nodes > 1,
    ...(nodes > 1 && {
      replicas: nodes,
      propagateFailure: true,
      propagatePreemption: true,
      synchronizedStartTimeout: Math.ceil(start_timeout_s) * NANOSECONDS,
    }),
  };
  return { version: 'v2', budget: settings.budget, description: 'GPUs for a stage of tmax.', tasks: [task] };
}

/** Before the job has waited in a queue, only to find a file or a variable missing. */
function checkReach({ weka, host_paths, secrets }: Beaker, submission: Submission): void {
  const shared = [...Object.values(weka), ...host_paths];
  const hidden = submission.mounts.find((path) => shared.every((root) => /^\.\.(\/|$)/.test(relative(root, path))));
  if (hidden)
    throw new FatalError(`A Beaker job would not see ${hidden}. It must be under gpus.beaker.weka or host_paths.`);
  // A value in the spec would be there for the whole workspace to read.
  const unnamed = Object.keys(submission.secrets).find((name) => !Object.hasOwn(secrets, name));
  if (unnamed) throw new FatalError(`The job needs ${unnamed}. Name its Beaker secret in gpus.beaker.secrets.`);
}
