import { type Static, Type } from '@sinclair/typebox';
import { Choice, Count, Positive, Strict, Text, VariableName } from './fields.ts';
import { MAX_CONCURRENCY } from './limits.ts';

export const SandboxSettings = Strict(
  {
    backend: Choice(['docker', 'podman', 'apptainer', 'daytona'], {
      default: 'docker',
      description: 'What runs the sandboxes.',
    }),
    concurrency: Count('Sandboxes open at once.', 16, MAX_CONCURRENCY),
    network: Choice(['task', 'none'], {
      default: 'task',
      description: '`task` gives each task the network that it asks for; `none` overrides them all.',
    }),
    build_network: Choice(['default', 'host', 'none'], {
      default: 'default',
      description: 'The network of image builds.',
    }),
    build_timeout_multiplier: Positive("Scales each task's limit on building or pulling its image.", 1, 100),
    allow_env: Type.Array(VariableName("A variable's name."), {
      default: [],
      description: "The worker's environment variables that tasks may read, as `${NAME}`.",
    }),
    registry_mirror: Type.Optional(
      Text('A registry to try first for images from Docker Hub, as `host[:port][/prefix]`.'),
    ),
    memory_mb: Type.Integer({ minimum: 16, default: 4096, description: 'The memory limit of tasks that set none.' }),
    storage_mb: Type.Integer({
      minimum: 1,
      default: 10_240,
      description: 'What a sandbox may write to disk, for tasks that set no limit.',
    }),
    max_processes: Type.Integer({ minimum: 16, default: 4096, description: 'Processes and threads in one sandbox.' }),
  },
  { default: {}, description: 'Where episodes run.' },
);
export type SandboxSettings = Static<typeof SandboxSettings>;
