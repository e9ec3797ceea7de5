import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Daytona, Sandbox as Remote } from '@daytona/sdk';
import { FatalError, messageOf, Outage } from '../../errors.ts';
import type { Env } from '../../tasks/task.ts';
import { shellQuote } from '../../text.ts';
import { accountsOf, isRootUser } from '../accounts.ts';
import { packed, WITH_VARIABLES } from '../exports.ts';
import {
  MAKE_LOG_FOLDERS,
  type ProcessOptions,
  requireMain,
  type Sandbox,
  SandboxDied,
  type SandboxProcess,
} from '../sandbox.ts';
import { type Execute, startProcess } from './process.ts';
import { request, statusOf } from './service.ts';
import { DEFAULTS_FILE } from './snapshots.ts';

/** Daytona stops a sandbox that has heard nothing for this long, and deletes it as long after that. */
const LEASE_MINUTES = 5;
const LEASE_RENEWAL_MS = 60_000;
const TIMEOUT_S = 300;
const STATE_LOOKS = 10;
const STATE_POLL_MS = 2000;
const NO_TOOL = 99;

const FURNISH = `for tool in base64 chroot dd mkfifo; do type -P $tool >/dev/null || { echo $tool; exit ${NO_TOOL}; }; done
${MAKE_LOG_FOLDERS} && mkdir -p "\${WORKDIR:-/}" && cat ${DEFAULTS_FILE} && rm ${DEFAULTS_FILE}`;

export interface SandboxSpec {
  task: string;
  snapshot: string;
  network: boolean;
  labels: Record<string, string>;
  workdir?: string;
  env: Env;
}

export class DaytonaSandbox implements Sandbox {
  readonly image: string;
  workdir = '/';
  defaultUser = '';
  readonly #remote: Remote;
  readonly #env: Env;
  readonly #accountOf = accountsOf(this);
  readonly #renewal: NodeJS.Timeout;
  #heardAt = Date.now();
  #closing?: Promise<void>;

  private constructor(remote: Remote, spec: SandboxSpec) {
    this.#remote = remote;
    this.#env = spec.env;
    this.image = spec.snapshot;
    const renew = async () => {
      await remote.refreshActivity();
      if (!this.#leaseExpired()) this.#heardAt = Date.now();
    };
    this.#renewal = setInterval(() => renew().catch(() => {}), LEASE_RENEWAL_MS);
  }

  static async start(daytona: Daytona, spec: SandboxSpec): Promise<DaytonaSandbox> {
    const name = `tmax-${randomUUID()}`;
    const { snapshot, labels, network } = spec;
    const lease = { autoStopInterval: LEASE_MINUTES, autoDeleteInterval: LEASE_MINUTES };
    const asked = { name, snapshot, labels: { ...labels }, user: 'root', networkBlockAll: !network, ...lease };
    const remote = await request(() => daytona.create(asked, { timeout: TIMEOUT_S })).catch(async (error) => {
      if (error instanceof FatalError) throw error;
      // It may exist though its answer was lost.
      await daytona
        .get(name)
        .then((made) => made.delete())
        .catch(() => {});
      throw new Outage('sandbox', `Daytona does not start the sandbox: ${messageOf(error)}`);
    });
    const sandbox = new DaytonaSandbox(remote, spec);
    try {
      if (!network && !remote.networkBlockAll)
        throw new FatalError(`The task ${spec.task} must have no network, and Daytona did not block it.`);
      await sandbox.#furnish(spec);
      return sandbox;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  async #furnish({ task, workdir }: SandboxSpec): Promise<void> {
    const { exitCode, result } = await this.#execute(FURNISH, { WORKDIR: workdir ?? '' });
    if (exitCode === NO_TOOL)
      throw new Outage('task', `On Daytona, the image of the task ${task} needs ${result.trim()}.`);
    if (exitCode !== 0) throw new Outage('sandbox', `The sandbox cannot be set up: ${result.slice(-500)}`);
    const [user = '', folder = '/'] = result.split('\n');
    this.defaultUser = isRootUser(user) ? '' : user;
    this.workdir = workdir ?? folder;
  }

  async spawn(argv: string[], options: ProcessOptions): Promise<SandboxProcess> {
    requireMain(options);
    const { user = this.defaultUser, env } = options;
    const { uid, gid, groups, home } = await this.#accountOf(user);
    const asUser = isRootUser(user) ? [] : ['chroot', `--userspec=${uid}:${gid}`, `--groups=${groups}`, '/'];
    const command = [...asUser, 'sh', '-c', WITH_VARIABLES, 'sh', ...argv];
    return startProcess(this.#execute, command, packed({ HOME: home, ...this.#env, ...env }));
  }

  /** Deaf to `pkill bash`. A trap with a command, unlike an empty one, is not passed on to the programs that it runs. */
  readonly #execute: Execute = async (script, env) => {
    if (this.#closing) throw new SandboxDied('The sandbox was closed.');
    const command = `exec bash -c ${shellQuote(`trap : TERM; ${script}`)}`;
    return request(() => this.#remote.process.executeCommand(command, '/', env, TIMEOUT_S)).catch(async (error) => {
      throw error instanceof FatalError ? error : await this.#diagnose(error);
    });
  };

  /** Tells the failure of the service from that of the sandbox, by what the service says of the sandbox. */
  async #diagnose(error: unknown): Promise<Error> {
    try {
      // Daytona learns a little later that a sandbox has stopped.
      for (let looks = 0; looks < STATE_LOOKS && this.#remote.state === 'started' && !this.#closing; looks++) {
        if (looks > 0) await sleep(STATE_POLL_MS);
        await request(() => this.#remote.refreshData());
      }
    } catch (failure) {
      if (statusOf(failure) === 404) return new Outage('sandbox', 'The sandbox was deleted on Daytona.');
      return new Outage('sandbox', `Daytona does not answer: ${messageOf(failure)}`);
    }
    const { state, errorReason } = this.#remote;
    if (this.#leaseExpired()) return new Outage('sandbox', 'The worker was silent for longer than the lease.');
    // One that Daytona was asked to stop is `stopping` first.
    if (state === 'stopped') return new SandboxDied('The sandbox stopped by itself.');
    return new Outage('sandbox', `A request failed, and the sandbox is ${state}: ${errorReason ?? messageOf(error)}`);
  }

  #leaseExpired(): boolean {
    return Date.now() - this.#heardAt > LEASE_MINUTES * 60_000;
  }

  close(): Promise<void> {
    clearInterval(this.#renewal);
    // If Daytona cannot be told, the lease runs out.
    this.#closing ??= request(() => this.#remote.delete(TIMEOUT_S)).catch(() => {});
    return this.#closing;
  }
}
