/** One task queue per resource, so that each host polls only for the work that it can do. */
export const queues = {
  /** Workflows, and the short activities that only read and write the store. */
  workflows: 'tmax',
  containers: 'tmax-containers',
  /** Training and local sampling. Their episodes run on the same worker, so it needs a container engine too. */
  gpus: 'tmax-gpus',
} as const;

export type Resource = keyof typeof queues;

/** Activities that one worker runs at once. */
export const slots: Record<Resource, number> = { workflows: 16, containers: 512, gpus: 1 };

export const timeouts = {
  /** How long a silent worker keeps an activity before another worker gets it. */
  heartbeat: '30s',
  /** Cancellation reaches an activity in the reply to a heartbeat, so this is also how late it can be. */
  heartbeatIntervalMs: 3_000,
  /** Heartbeats find dead workers; this only has to outlast the longest training stage. */
  activity: '60d',
} as const;

export const retry = { maximumAttempts: 10, initialInterval: '1s', maximumInterval: '10s' } as const;

export const fanOut = {
  /** A shard drains before it continues as new. Small shards keep the other sandboxes busy meanwhile. */
  lanesPerShard: 32,
  /** History events after which a shard continues as new. */
  historyLimit: 8_000,
  /** Quick items share an activity, up to this many, to spread its cost. */
  maxBatch: 16,
  /** A batch hands back the items that it has not started by then, so slow ones spread over all lanes. */
  batchMs: 10_000,
} as const;
