import type { Gpus } from '../../schemas/gpus.ts';
import { range } from '../collections.ts';
import type { Violation } from '../recipe/validate.ts';

export interface Place {
  node: number;
  gpus: { first: number; count: number };
}

export interface Placement {
  nodes: number;
  gpus_per_node: number;
  /** One for each of the learner's hosts. */
  learner: Place[];
  /** One for each vLLM server. */
  replicas: Place[];
}

/** The learner takes the first GPUs of the first hosts, and vLLM fills what is left before it takes further hosts. */
export function place({ learner, sampler, per_node }: Gpus, uses: { trains: boolean; samples: boolean }): Placement {
  const replicas = uses.samples && sampler.engine === 'vllm' ? sampler.replicas : 0;
  const count = sampler.tensor_parallel;
  // A learner that only samples gains nothing from a second process.
  const used = uses.trains ? range(learner.nodes).map(() => learner.gpus) : replicas ? [] : [Math.min(1, learner.gpus)];
  const capacity = per_node ?? (used[0] ?? 0) + Math.ceil(replicas / (used.length || 1)) * count;
  const learnerPlaces = used.map((count, node) => ({ node, gpus: { first: 0, count } }));
  let node = 0;
  const replicaPlaces = range(replicas).map(() => {
    while ((used[node] ?? 0) + count > capacity) node++;
    const first = used[node] ?? 0;
    used[node] = first + count;
    return { node, gpus: { first, count } };
  });
  return { nodes: used.length, gpus_per_node: Math.max(...used), learner: learnerPlaces, replicas: replicaPlaces };
}

/** What the schema cannot see. */
export function placementFaults(gpus: Gpus): Violation[] {
  const { launcher, learner, sampler, per_node = Number.POSITIVE_INFINITY } = gpus;
  const fault = (path: string, message: string) => [{ path: path.split('.'), message }];
  if (learner.gpus > per_node) return fault('learner.gpus', `is more than per_node, which is ${per_node}`);
  if (sampler.tensor_parallel > per_node)
    return fault('sampler.tensor_parallel', `is more than per_node, which is ${per_node}`);
  if (sampler.engine === 'learner' && sampler.replicas * sampler.tensor_parallel > 1)
    return fault('sampler.engine', 'must be vllm for replicas or tensor_parallel above 1');
  if (launcher === 'docker' && !gpus.docker) return fault('docker.image', 'is required by the launcher "docker"');
  const { nodes } = place(gpus, { trains: true, samples: true });
  if (nodes > 1 && ['local', 'docker'].includes(launcher))
    return fault('launcher', `"${launcher}" has one host, and the learner and the samplers need ${nodes}`);
  return [];
}
