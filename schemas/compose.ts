import { type Static, type TProperties, type TSchema, Type } from '@sinclair/typebox';
import { Choice, Named, Strict } from './fields.ts';

// The part of the Compose specification that stays inside one episode. Any other key is refused.

/** Every key may be left out, and `x-` keys hold anchors. */
const Keys = <P extends TProperties>(properties: P) =>
  Type.Partial(Strict(properties, { patternProperties: { '^x-': {} } }));

/** A value with several spellings. Each keyword of `schemas` applies to its own type alone. */
const Either = <T extends TSchema[]>(...schemas: T) =>
  Type.Unsafe<Static<T[number]>>({
    ...Object.fromEntries(schemas.flatMap((schema) => Object.entries(schema))),
    type: schemas.flatMap(({ type }) => type),
  });

const Words = Type.Array(Type.String());
const Scalar = Either(Type.String(), Type.Number());
const OneOrMore = Either(Type.String(), Words);
const Command = Either(Type.String(), Type.Array(Scalar), Type.Null());
const Flag = Type.Boolean();
const Pairs = Either(Words, Type.Record(Type.String(), Either(Scalar, Flag, Type.Null())));
export type Pairs = Static<typeof Pairs>;

/** It speaks only of the host's view of a service: published ports, labels, logs, pulling and stopping. */
const HostSide = Type.Unknown();

const Limits = Keys({ cpus: Scalar, memory: Scalar, pids: Scalar });

const Mount = Keys({
  type: Choice(['volume', 'bind', 'tmpfs']),
  source: Type.String(),
  target: Type.String(),
  read_only: Flag,
});

export const ComposeService = Keys({
  image: Type.String(),
  build: Either(
    Type.String(),
    Keys({ context: Type.String(), dockerfile: Type.String(), args: Pairs, target: Type.String() }),
  ),
  platform: Type.String(),
  command: Command,
  entrypoint: Command,
  environment: Pairs,
  env_file: OneOrMore,
  user: Scalar,
  working_dir: Type.String(),
  init: Flag,
  tty: Flag,
  stdin_open: Flag,
  read_only: Flag,
  restart: Type.String({
    pattern: '^(no|always|unless-stopped|on-failure(:\\d+)?)$',
    rule: 'no, always, unless-stopped or on-failure',
  }),
  depends_on: Either(
    Words,
    Named(Keys({ condition: Choice(['service_started', 'service_healthy', 'service_completed_successfully']) })),
  ),
  healthcheck: Keys({
    test: OneOrMore,
    interval: Type.String(),
    timeout: Type.String(),
    start_period: Type.String(),
    start_interval: Type.String(),
    retries: Scalar,
    disable: Flag,
  }),
  volumes: Type.Array(Either(Type.String(), Mount)),
  tmpfs: OneOrMore,
  networks: Either(Words, Named(Either(Keys({ aliases: Words }), Type.Null()))),
  network_mode: Type.String({ pattern: '^(none|bridge|service:.+)$', rule: 'none, bridge or service:NAME' }),
  links: Words,
  container_name: Type.String(),
  hostname: Type.String(),
  dns: OneOrMore,
  extra_hosts: Pairs,
  sysctls: Pairs,
  cap_add: Words,
  cap_drop: Words,
  privileged: Type.Unsafe<false>({ const: false }),
  cpus: Scalar,
  mem_limit: Scalar,
  pids_limit: Scalar,
  shm_size: Scalar,
  deploy: Keys({ resources: Keys({ limits: Limits, reservations: Limits }) }),
  expose: HostSide,
  ports: HostSide,
  labels: HostSide,
  logging: HostSide,
  pull_policy: HostSide,
  stop_signal: HostSide,
  stop_grace_period: HostSide,
});
export type ComposeService = Static<typeof ComposeService>;

export const ComposeFile = Keys({
  version: HostSide,
  name: HostSide,
  services: Named(ComposeService),
  networks: Named(Either(Keys({ driver: Choice(['bridge']), internal: Flag, name: HostSide }), Type.Null())),
  volumes: Named(Either(Keys({ driver: Choice(['local']), name: HostSide }), Type.Null())),
});
export type ComposeFile = Static<typeof ComposeFile>;
