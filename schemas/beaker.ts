import { type Static, Type } from '@sinclair/typebox';
import { Choice, MAX_SECONDS, Strict, Text, VariableName } from './fields.ts';

const Path = Text('A folder.', { pattern: '^/', rule: 'an absolute path' });

export const Beaker = Strict(
  {
    workspace: Text('Such as `ai2/my-workspace`.'),
    budget: Type.Optional(Text("The budget to charge. The workspace's own, if left out.")),
    clusters: Type.Array(Text('A cluster.'), { minItems: 1, description: 'The clusters that the job may run on.' }),
    image: Text('A Docker image, or a Beaker image as `beaker://user/name`. It needs bash.'),
    priority: Choice(['low', 'normal', 'high', 'urgent', 'immediate'], {
      default: 'normal',
      description: "The job's priority.",
    }),
    min_runtime_s: Type.Integer({
      minimum: 0,
      maximum: MAX_SECONDS,
      default: 0,
      description: 'How long the job is safe from preemption.',
    }),
    shared_memory: Text('The size of /dev/shm.', { default: '10GiB' }),
    weka: Type.Record(Type.String(), Path, {
      default: {},
      description: 'Weka buckets, each with the path where the worker has it too.',
    }),
    host_paths: Type.Array(Path, { default: [], description: 'Other shared folders that the nodes have mounted.' }),
    secrets: Type.Unsafe<Record<string, string>>({
      type: 'object',
      propertyNames: VariableName("A variable's name."),
      additionalProperties: Text("A secret's name."),
      default: {},
      description: "Environment variables, each with the name of the workspace's secret that holds its value.",
    }),
    subcontainers: Type.Boolean({ default: false, description: 'Lets the job run Podman inside itself.' }),
  },
  { description: "For `launcher: beaker`. The worker's `BEAKER_TOKEN` is the credential." },
);
export type Beaker = Static<typeof Beaker>;
