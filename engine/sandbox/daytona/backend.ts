import type { SandboxSettings } from '../../../schemas/sandbox.ts';
import { FatalError, Outage } from '../../errors.ts';
import type { Store } from '../../store/store.ts';
import { ImageMemo } from '../image-memo.ts';
import { type Backend, hasNetwork, type NamedDefinition } from '../sandbox.ts';
import { DaytonaSandbox } from './sandbox.ts';
import { loadSdk } from './service.ts';
import { ensureSnapshot } from './snapshots.ts';

const REQUEST_TIMEOUT_MS = 300_000;
const gigabytes = (megabytes: number) => Math.ceil(megabytes / 1024);

/** One worker's sandboxes on Daytona, at the address and with the key that its SDK reads from the environment. */
export async function connectDaytonaBackend(store: Store): Promise<Backend> {
  const sdk = await loadSdk();
  if (!process.env.DAYTONA_API_KEY) throw new FatalError("The daytona backend needs the worker's DAYTONA_API_KEY.");
  // Its stream of events would keep a finished worker alive.
  const daytona = new sdk.Daytona({ useDeprecatedPolling: true, requestTimeoutMs: REQUEST_TIMEOUT_MS });
  const labels = { 'tmax.store': await store.open() };
  const memo = new ImageMemo<string>();

  return {
    check,
    async open(task, settings) {
      check(task, settings);
      const { name, environment } = task;
      const resources = {
        cpu: Math.ceil(environment.cpus ?? 1),
        memory: gigabytes(environment.memory_mb ?? settings.memory_mb),
        disk: gigabytes(environment.storage_mb ?? settings.storage_mb),
      };
      const prepare = (timeout: AbortSignal) => ensureSnapshot(sdk, daytona, task, resources, timeout);
      return DaytonaSandbox.start(daytona, {
        task: name,
        snapshot: await memo.get(task, settings, prepare, resources),
        network: hasNetwork(task, settings),
        labels,
        workdir: environment.workdir,
        env: environment.env,
      });
    },
  };
}

function check({ name, environment, steps }: NamedDefinition, settings: SandboxSettings): void {
  const refuse = (feature: string) =>
    new Outage('task', `The task ${name} ${feature}, which Daytona cannot provide. Use another backend.`);
  if (environment.compose) throw refuse('uses Compose');
  // Daytona's daemon in the sandbox runs commands as root, and the agent's user can connect to it.
  if (steps.some(({ verifier }) => verifier.sealed && !verifier.environment))
    throw refuse("needs a verifier that is out of the agent's reach (sealed_verifier)");
  if ('context' in environment.image && settings.build_network === 'none')
    throw refuse('needs a build with no network (sandbox.build_network)');
}
