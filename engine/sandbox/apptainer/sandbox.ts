import { type ChildProcessWithoutNullStreams as Child, spawn } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { PassThrough } from 'node:stream';
import { TIMED_OUT, within } from '../../async.ts';
import { Outage } from '../../errors.ts';
import type { Env } from '../../tasks/task.ts';
import { shellQuote } from '../../text.ts';
import { type Account, accountsOf, isRootUser } from '../accounts.ts';
import { packed, WITH_VARIABLES } from '../exports.ts';
import {
  MAKE_LOG_FOLDERS,
  type ProcessOptions,
  requireMain,
  type Sandbox,
  SandboxDied,
  type SandboxProcess,
} from '../sandbox.ts';
import { runScript } from '../script.ts';
import { bash, type Host, needsUsers } from './host.ts';
import { APT_AS_ROOT, type Image } from './images.ts';
import { findInit, watchMemory } from './processes.ts';

const START_TIMEOUT_S = 300;
const DISK_POLL_MS = 5000;
const KILLED = 137;
const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const SLIRP_DNS = '10.0.2.3';

/** The sandbox's first process. It has no capabilities, and nothing inside can kill it. */
const KEEPER = "trap '' TERM INT HUP QUIT USR1 USR2; echo ready; read";

/**
 * The first process of a PID namespace around Apptainer, so that everything ends with it. It ends when the worker
 * closes its input or dies. Apptainer would show the host's /sys, with the user's control groups open to writing.
 */
const CONTAIN = `mount -t sysfs -o ro sysfs /sys || exit
exec 3<&0
apptainer --quiet exec --writable --containall --no-init --no-privs --pwd / \\
  --no-mount tmp,home,cwd,hostfs,bind-paths --net --network none --dns ${SLIRP_DNS} --hostname sandbox \\
  "$1" bash --norc -c ${shellQuote(KEEPER)} < <(sleep infinity) 3<&- &
read <&3 &
wait -n`;

/** Holds a writable layer over the image for as long as the sandbox lives. It outlives a killed worker to remove it. */
const SUPERVISE = `buildah "$@" from --pull=never --signature-policy "$POLICY" --name "$NAME" "$IMAGE" >/dev/null || exit
root=$(buildah "$@" mount "$NAME") && echo "layer $root" &&
  unshare --net --pid --fork --kill-child --mount-proc bash --norc -c ${shellQuote(CONTAIN)} contain "$root"
status=$?
buildah "$@" rm "$NAME" &>/dev/null
exit $status`;

/**
 * Commands run one user namespace further in than the one that owns the sandbox. Their root can do what it likes
 * with files and users, and nothing with mounts, routes or raw packets, by which it could reach the host's loopback.
 * Apptainer turns set-user-ID programs off, and tasks that use sudo need them.
 */
const HOLD_INNER = "exec unshare --user sh -c 'echo ready; read line'";
const SEAL = `for map in uid_map gid_map; do
  cat <<<"$(while read -r id _ count; do echo $id $id $count; done </proc/self/$map)" >/proc/$1/$map || exit
done
unshare --mount mount --namespace $2 --internal-only --no-mtab --no-canonicalize \\
  -o remount,bind,suid,nodev none / || exit
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start || exit
for limit in /proc/sys/user/max_*_namespaces; do echo 0 >$limit || exit; done
echo ready`;

/** Whatever started the worker may have left it files, which Node passes on. */
const WITHOUT_FILES = 'for fd in /proc/self/fd/*; do fd=${fd##*/}; ((fd < 3)) || exec {fd}>&-; done; exec "$@"';

/** Node gives a child sockets. /dev/stdout cannot be opened on one, and bash that reads from one runs ~/.bashrc. */
const THROUGH_PIPES = 'exec < <(exec cat 2>/dev/null); exec > >(exec cat) 2>&1; chmod 666 /dev/stdout; exec "$@"';

const FURNISH = `chmod 755 / && ${MAKE_LOG_FOLDERS} &&
  rm -f /etc/hosts && printf '127.0.0.1 localhost sandbox\\n::1 localhost\\n' >/etc/hosts || exit
echo nameserver ${SLIRP_DNS} >/etc/resolv.conf`;

export interface SandboxSpec {
  name: string;
  image: Image;
  network: boolean;
  workdir?: string;
  env: Env;
  memory_mb: number;
  storage_mb: number;
  max_processes: number;
}

/** An Apptainer container. Processes join it by `nsenter`, as Apptainer cannot start one as another user. */
export class ApptainerSandbox implements Sandbox {
  readonly image: string;
  readonly workdir: string;
  readonly defaultUser: string;
  readonly #host: Host;
  readonly #spec: SandboxSpec;
  /** Every process that was started on the host and still runs, with the promise of its exit code. */
  readonly #children = new Map<Child, Promise<number>>();
  readonly #commands = new Set<number>();
  readonly #accountOf = accountsOf(this);
  readonly #timers: NodeJS.Timeout[] = [];
  #init = 0;
  #inner = 0;
  /** Why the sandbox ended: the first cause that was seen. */
  #end?: Error;
  #closing?: Promise<void>;

  private constructor(host: Host, spec: SandboxSpec) {
    const { User = '', WorkingDir } = spec.image.config;
    this.#host = host;
    this.#spec = spec;
    this.image = spec.image.id;
    this.workdir = spec.workdir ?? (WorkingDir || '/');
    this.defaultUser = isRootUser(User) ? '' : User;
  }

  static async start(host: Host, spec: SandboxSpec): Promise<ApptainerSandbox> {
    const sandbox = new ApptainerSandbox(host, spec);
    try {
      await sandbox.#boot();
      await sandbox.#furnish();
      return sandbox;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  async #boot(): Promise<void> {
    const { storage, policy, env } = this.#host;
    const { name, network, memory_mb } = this.#spec;
    const supervise = ['buildah', ...storage, 'unshare', '--', ...bash(SUPERVISE, ...storage)];
    const variables = { ...env, HOME: this.#host.folder, NAME: name, IMAGE: this.image, POLICY: policy };
    const supervisor = await this.#service('Apptainer', supervise, variables);
    this.#init = findInit(supervisor.pid, 2) ?? 0;
    if (!this.#init) throw new Outage('sandbox', "The sandbox's first process is not in /proc/PID/task/TID/children.");
    // Only the host can send the keeper SIGKILL. Any other end of it came from inside.
    supervisor.exit.then((code) =>
      this.#stop(
        code === KILLED
          ? new Outage('sandbox', 'The sandbox was killed from the host.')
          : new SandboxDied(`The sandbox exited with status ${code}.`),
      ),
    );

    const needed = async (what: string, argv: string[]) => {
      const { pid, exit } = await this.#service(what, argv);
      exit.then((code) => this.#stop(new Outage('sandbox', `${what} exited with status ${code}.`)));
      return pid;
    };
    if (network) {
      const slirp = 'slirp4netns --configure --mtu=65520 --disable-host-loopback --enable-sandbox --enable-seccomp';
      const command = `exec ${slirp} --exit-fd=3 --ready-fd=4 ${this.#init} tap0 3<&0 4> >(read -n1 && echo ready)`;
      await needed('slirp4netns', bash(command));
    }
    this.#inner = await needed("The sandbox's user namespace", [...this.#asOwner(), ...bash(HOLD_INNER)]);
    await this.#service('Sealing the sandbox', [
      ...this.#asOwner('--net'),
      ...bash(SEAL, `${this.#inner}`, `${this.#init}`),
    ]);

    const onFull = () => this.#stop(new SandboxDied(`The sandbox filled its ${memory_mb} MB of memory.`));
    this.#timers.push(watchMemory(this.#init, () => [...this.#commands], memory_mb, onFull));
    this.#watchDisk(join(dirname(/^layer (.*)/m.exec(supervisor.log)?.[1] ?? ''), 'diff'));
  }

  async #furnish(): Promise<void> {
    const apt = this.#host.hasUsers ? '' : `echo ${shellQuote(APT_AS_ROOT.text)} >${APT_AS_ROOT.path}`;
    const script = `${FURNISH}\n${apt}\nmkdir -p ${shellQuote(this.workdir)}`;
    const { exit_code, output } = await runScript(this, script, { user: 'root', timeout_s: START_TIMEOUT_S });
    if (exit_code !== 0) throw new Outage('sandbox', `The sandbox cannot be set up: ${output.slice(-500)}`);

    const { Entrypoint } = this.#spec.image.config;
    if (!Entrypoint?.length) return;
    const inWorkdir = ['sh', '-c', 'cd "$0" && exec "$@"', this.workdir];
    const keepAlive = ['bash', '-c', "trap '' TERM INT HUP; read || while :; do sleep 86400; done"];
    // What it starts lives on when it ends or is killed, since the keeper is the first process and not this.
    (await this.spawn([...inWorkdir, ...Entrypoint, ...keepAlive], {})).output.resume();
  }

  async spawn(argv: string[], options: ProcessOptions): Promise<SandboxProcess> {
    requireMain(options);
    const { user = this.defaultUser, env } = options;
    const { hasUsers } = this.#host;
    if (!hasUsers && !isRootUser(user)) throw needsUsers(`A task runs commands as "${user}"`);
    const account = await this.#accountOf(user);
    if (this.#end) throw this.#end;

    const command = [
      ...[...this.#asOwner('--pid'), 'setsid'],
      ...(hasUsers ? ['setpriv', `--regid=${account.gid}`, `--groups=${account.groups}`] : []),
      // It fails only where the user's own limit is lower.
      ...bash(`ulimit -u ${this.#spec.max_processes} 2>/dev/null; umask 022; exec "$@"`),
      ...['nsenter', `--target=${this.#init}`, `--user=/proc/${this.#inner}/ns/user`, '--preserve-credentials'],
      ...['--mount', '--net', '--ipc', '--uts', '--root', '--wd', `--setuid=${account.uid}`],
      ...['/bin/sh', '-c', WITH_VARIABLES, 'sh', ...argv],
    ];
    const { child, pid, exit } = this.#launch(bash(THROUGH_PIPES, ...command), this.#variables(account, env));
    this.#commands.add(pid);
    const output = child.stdout.pipe(new PassThrough(), { end: false });
    const drained = new Promise((resolve) => child.stdout.once('close', resolve));
    exit.then(async () => {
      this.#commands.delete(pid);
      // A daemon may keep the pipe open. Short waits, so that a stalled worker still reads what was written.
      for (let waits = 0; waits < 10 && (await within(0.2, drained)) === TIMED_OUT; waits++);
      child.stdout.unpipe(output).resume();
      output.end();
    });
    return { stdin: child.stdin, output, exitCode: () => this.#verdict(exit) };
  }

  async #verdict(exit: Promise<number>): Promise<number> {
    const code = await exit;
    if (code !== 0 && !this.#end) {
      // The process may have gone down with the sandbox, whose supervisor says why once it has cleaned up.
      const command = await readFile(`/proc/${this.#init}/cmdline`, 'utf8').catch(() => '');
      if (!command) await within(START_TIMEOUT_S, Promise.all(this.#children.values()));
    }
    if (this.#end) throw this.#end;
    return code;
  }

  #variables({ home }: Account, env: Env = {}): Env {
    const fromImage = (this.#spec.image.config.Env ?? []).map((entry) => entry.split(/=(.*)/s, 2));
    const all = { PATH: DEFAULT_PATH, HOME: home, HOSTNAME: 'sandbox', ...Object.fromEntries(fromImage) };
    return packed({ ...all, ...this.#spec.env, ...env });
  }

  #watchDisk(layer: string): void {
    const { storage_mb } = this.#spec;
    const timer = setTimeout(async () => {
      const { child } = this.#launch([...this.#asOwner(), 'du', '-sm', layer]);
      const used = Number.parseInt((await child.stdout.toArray().catch(() => [])).join(''), 10);
      if (used > storage_mb) this.#stop(new SandboxDied(`The sandbox wrote more than its ${storage_mb} MB of disk.`));
      else if (!this.#end) timer.refresh();
    }, DISK_POLL_MS);
    this.#timers.push(timer);
  }

  /** Runs a program of the host's in the user namespace that owns the sandbox. */
  #asOwner(...namespaces: string[]): string[] {
    return ['nsenter', `--target=${this.#init}`, '--user', '--preserve-credentials', ...namespaces];
  }

  /** In a session of its own, where Ctrl-C does not reach it, and with none of the worker's variables. */
  #launch(argv: string[], env: Env = {}) {
    const [program = '', ...args] = bash(WITHOUT_FILES, ...argv);
    const child = spawn(program, args, { env: { PATH: process.env.PATH, ...env }, cwd: '/', detached: true });
    const exit = new Promise<number>((resolve) => {
      child.once('exit', (code) => resolve(code ?? KILLED));
      child.once('error', (error) => {
        this.#stop(new Outage('sandbox', `The host cannot start a process: ${error.message}`));
        resolve(KILLED);
      });
    }).finally(() => this.#children.delete(child));
    this.#children.set(child, exit);
    child.stdin.on('error', () => {});
    child.stderr.resume();
    if (this.#end) child.stdin.destroy();
    return { child, pid: child.pid ?? 0, exit };
  }

  /** Launches a program, and waits until it says "ready". */
  async #service(what: string, argv: string[], env?: Env) {
    const { child, pid, exit } = this.#launch(argv, env);
    let log = '';
    const ready = new Promise<boolean>((resolve) => {
      const read = (text: string) => {
        log = (log + text).slice(-4000);
        if (/^ready$/m.test(log)) resolve(true);
      };
      for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', read);
      child.once('close', () => resolve(false));
    });
    if ((await within(START_TIMEOUT_S, ready)) !== true)
      throw new Outage('sandbox', `${what} does not start: ${log.replace(/^layer .*/m, '').trim()}`);
    return { pid, exit, log };
  }

  #stop(cause: Error): void {
    this.#end ??= cause;
    for (const timer of this.#timers) clearTimeout(timer);
    for (const child of this.#children.keys()) child.stdin.destroy();
  }

  close(): Promise<void> {
    this.#stop(new SandboxDied('The sandbox was closed.'));
    this.#closing ??= within(START_TIMEOUT_S, Promise.all(this.#children.values())).then(() => {});
    return this.#closing;
  }
}
