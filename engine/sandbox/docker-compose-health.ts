import { setTimeout as sleep } from 'node:timers/promises';
import type Docker from 'dockerode';
import type { Service } from '../tasks/compose-service.ts';
import { answer, type DockerHost, getJson } from './docker-host.ts';
import type { DockerSandbox } from './docker-sandbox.ts';

const fromNanoseconds = (value?: number) => (value ? value / 1e9 : undefined);

type WithCheck = { Healthcheck?: Docker.HealthConfig };

/** Podman tells an image's check only through its own API. */
export async function imageHealthcheck({ docker, product }: DockerHost, { Id, Config }: Docker.ImageInspectInfo) {
  const holder = product === 'Podman' ? await answer(getJson(docker, `/v4.0.0/libpod/images/${Id}/json`)) : Config;
  return (holder as WithCheck).Healthcheck ?? {};
}

/** The Compose file's check, over the image's, over Docker's defaults. Undefined if there is none. */
export function healthcheckOf({ healthcheck: given }: Service, inherited: Docker.HealthConfig = {}) {
  const [kind = 'NONE', ...words] = given.test ?? inherited.Test ?? [];
  if (kind === 'NONE') return undefined;
  const interval_s = given.interval_s || fromNanoseconds(inherited.Interval) || 30;
  return {
    argv: kind === 'CMD' ? words : ['/bin/sh', '-c', words.join(' ')],
    interval_s,
    timeout_s: given.timeout_s || fromNanoseconds(inherited.Timeout) || 30,
    start_period_s: given.start_period_s ?? fromNanoseconds(inherited.StartPeriod) ?? 0,
    start_interval_s: given.start_interval_s || Math.min(interval_s, 5),
    retries: given.retries || inherited.Retries || 3,
  };
}

/**
 * Run from here, because Podman runs checks only under systemd. Like Docker it waits an interval before the first:
 * tasks rely on that, as when a database answers for a moment while it is still being set up.
 */
export async function awaitHealthy(
  container: DockerSandbox,
  check: NonNullable<ReturnType<typeof healthcheckOf>>,
  signal: AbortSignal,
): Promise<void> {
  const graceEnds = performance.now() + check.start_period_s * 1000;
  const inGrace = () => performance.now() < graceEnds;
  for (let failures = 0; ; ) {
    await sleep((inGrace() ? check.start_interval_s : check.interval_s) * 1000, undefined, { signal });
    const counts = !inGrace();
    const { exit_code, output } = await container.run(check.argv, check.timeout_s);
    if (exit_code === 0) return;
    if (counts && ++failures >= check.retries)
      throw new Error(`its health check exited with status ${exit_code}. ${output.slice(-500)}`.trim());
  }
}
