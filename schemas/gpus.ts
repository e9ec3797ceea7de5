import { type Static, Type } from '@sinclair/typebox';
import { Beaker } from './beaker.ts';
import { Choice, Count, Seconds, Strict, Text, VariableName } from './fields.ts';

/** The release whose source the flags and calls in `engine/serving` were checked against. */
export const VLLM_VERSION = '0.36.0';

const Words = (description: string, fallback: string[] = [], minItems = 0) =>
  Type.Array(Type.String({ minLength: 1 }), { default: fallback, minItems, description });

const Learner = Strict(
  {
    nodes: Count('Hosts that the learner trains on.', 1, 1024),
    gpus: Type.Integer({
      minimum: 0,
      maximum: 64,
      default: 1,
      description: 'Its GPUs on each of them, with a process for each. 0 is one process on the CPU.',
    }),
    row_tokens: Type.Optional(Count('The most tokens that one pass packs together. Fewer take less memory.')),
  },
  { default: {}, description: 'What trains.' },
);

const Sampler = Strict(
  {
    engine: Choice(['learner', 'vllm'], { default: 'learner', description: 'What samples.' }),
    replicas: Count('vLLM servers.', 1, 1024),
    tensor_parallel: Count('GPUs for each of them.', 1, 64),
    command: Words('What runs vLLM, up to the word `serve`.', ['vllm'], 1),
    args: Words('Further flags for `vllm serve`, such as `--gpu-memory-utilization=0.85`.'),
    version: Text('The vLLM release that must answer. Run `gpu-check` after changing it.', { default: VLLM_VERSION }),
  },
  { default: {}, description: 'What plays the episodes of `solve`, `evaluate` and `rl`.' },
);

export const Gpus = Strict(
  {
    launcher: Choice(['local', 'docker', 'slurm', 'srun', 'beaker'], {
      default: 'local',
      description: '`slurm` submits a job for each stage; `srun` uses the allocation that tmax itself runs in.',
    }),
    per_node: Type.Optional(
      Count("GPUs that a host has. If left out, a stage's processes share the learner's hosts.", undefined, 64),
    ),
    learner: Learner,
    sampler: Sampler,
    python: Type.Optional(
      Text("The learner's Python on the GPU hosts. If left out, the one from `tmax setup`, or an image's `python3`."),
    ),
    env: Type.Unsafe<Record<string, string>>({
      type: 'object',
      propertyNames: VariableName("A variable's name."),
      additionalProperties: { type: 'string' },
      default: {},
      description: 'Environment variables for the GPU processes. They are stored with the run, so not for secrets.',
    }),
    start_timeout_s: Seconds(
      'How long the servers may take to load, once the job has its hosts, and vLLM to reload.',
      1800,
    ),
    orphan_timeout_s: Seconds('How long a job keeps its GPUs for a worker that has gone silent.', 600),
    docker: Type.Optional(
      Strict(
        { image: Text("An image with bash, the learner's requirements and, to sample with it, vLLM.") },
        { description: 'For `launcher: docker`.' },
      ),
    ),
    slurm: Strict(
      { options: Words('Options for `sbatch` or `srun`, such as `--partition=gpu` and `--time=24:00:00`.') },
      { default: {}, description: 'For `launcher: slurm` and `launcher: srun`.' },
    ),
    beaker: Type.Optional(Beaker),
  },
  {
    default: {},
    description: 'Where local weights are trained and sampled. A change here reruns nothing.',
    if: { required: ['launcher'], properties: { launcher: { const: 'beaker' } } },
    // biome-ignore lint/suspicious/noThenProperty: it is JSON Schema's keyword
    then: { required: ['beaker'] },
  },
);
export type Gpus = Static<typeof Gpus>;

/** It is checked once it has been merged, so that it needs no defaults of its own. */
export const GpusOverride = Type.Optional(
  Type.Record(Type.String(), Type.Unknown(), { description: "Keys of the recipe's `gpus` to replace for this stage." }),
);
