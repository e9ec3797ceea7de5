// The defaults. A temporal.config.ts in the working directory, or one given by --config, exports only what it changes.

/** One task queue per resource, so that each host polls only for the work that it can do. The names are fixed. */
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

export const host = {
  /** The container engine that a worker checks and tidies: `docker`, `podman`, or `none` for the other backends. */
  engine: 'docker' as 'docker' | 'podman' | 'none',
  /** With less than this free on the store's disk or the engine's, a worker takes no sandbox or GPU work. */
  min_free_gb: 1,
  /** While the engine's images take more than this, task images are evicted, the longest unused first. */
  image_budget_gb: Number.POSITIVE_INFINITY,
  check_s: 5,
  /** How often orphaned containers are reaped and images evicted. */
  tidy_s: 60,
};

// The rest is read when a run starts, by the `workflows` worker that opens it, and holds for that whole run.

export const timeouts = {
  /** How long a silent worker keeps an activity before another worker gets it. */
  heartbeat_s: 30,
  /** Heartbeats find dead workers; this only has to outlast the longest training stage. */
  activity_s: 60 * 86_400,
};

/** For an activity whose worker died, or that failed in a way that nothing explains. Progress resets the count. */
export const retry = { attempts: 10, first_wait_s: 1, longest_wait_s: 10 };

export const outages = {
  /** Losses on this many tasks in a row make a stage stop and probe. */
  tasks_in_a_row: 3,
  first_wait_s: 2,
  longest_wait_s: 60,
  /** With nothing left to start, an outage looks just like a few bad tasks, so it is waited for no longer than this. */
  wait_at_end_s: 300,
};

export const fan_out = {
  /** A shard drains before it continues as new. Small shards keep the other sandboxes busy meanwhile. */
  lanes_per_shard: 32,
  /** History events after which a shard continues as new. */
  history_limit: 8_000,
  /** Quick items share an activity, up to this many, to spread its cost. */
  max_batch: 16,
  /** A batch hands back the items that it has not started by then, so slow ones spread over all lanes. */
  batch_s: 10,
};
