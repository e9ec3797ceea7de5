import { type Static, Type } from '@sinclair/typebox';
import { Choice, MAX_SECONDS } from './fields.ts';

// Harbor's task.toml. As there, every key is optional and unknown keys are ignored.

const Timeout = (fallback?: number) => Type.Number({ exclusiveMinimum: 0, maximum: MAX_SECONDS, default: fallback });
const User = Type.Optional(Type.Unsafe<string | number>({ type: ['string', 'integer'] }));
const Env = Type.Record(Type.String(), Type.String(), { default: {} });
const NetworkMode = Type.Optional(Choice(['public', 'no-network', 'allowlist']));
const Size = Type.Optional(
  Type.String({ pattern: '^\\s*[\\d.]+\\s*[GMKgmk]\\s*$', rule: 'a size such as "2G" or "512M"' }),
);
const Unread = Type.Optional(Type.Unknown());
const UnreadList = Type.Array(Type.Unknown(), { default: [] });

export const Healthcheck = Type.Object({
  command: Type.String(),
  interval_sec: Type.Number({ minimum: 0, default: 5 }),
  timeout_sec: Timeout(30),
  start_period_sec: Type.Number({ minimum: 0, default: 0 }),
  start_interval_sec: Type.Number({ minimum: 0, default: 5 }),
  retries: Type.Integer({ minimum: 0, default: 3 }),
});
export type Healthcheck = Static<typeof Healthcheck>;

export const TaskToml = Type.Object({
  task: Type.Optional(Type.Object({ name: Type.String({ minLength: 1 }) })),
  metadata: Type.Record(Type.String(), Type.Unknown(), { default: {} }),
  steps: UnreadList,
  agent: Type.Object({ timeout_sec: Type.Optional(Timeout()), user: User, network_mode: NetworkMode }, { default: {} }),
  solution: Type.Object({ env: Env }, { default: {} }),
  verifier: Type.Object(
    {
      timeout_sec: Timeout(600),
      user: User,
      env: Env,
      network_mode: NetworkMode,
      environment_mode: Type.Optional(Choice(['shared', 'separate'])),
      environment: Unread,
      collect: UnreadList,
    },
    { default: {} },
  ),
  environment: Type.Object(
    {
      build_timeout_sec: Timeout(600),
      docker_image: Type.Optional(Type.String({ minLength: 1 })),
      os: Type.String({ default: 'linux' }),
      cpus: Type.Optional(Type.Number({ exclusiveMinimum: 0 })),
      memory_mb: Type.Optional(Type.Integer({ minimum: 6 })),
      memory: Size,
      gpus: Type.Integer({ default: 0 }),
      tpu: Unread,
      workdir: Type.Optional(Type.String({ pattern: '^/', rule: 'an absolute path' })),
      env: Env,
      network_mode: NetworkMode,
      allow_internet: Type.Boolean({ default: true }),
      healthcheck: Type.Optional(Healthcheck),
      mcp_servers: UnreadList,
      skills_dir: Unread,
    },
    { default: {} },
  ),
});
export type TaskToml = Static<typeof TaskToml>;
