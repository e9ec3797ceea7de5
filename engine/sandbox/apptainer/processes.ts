import { readdirSync, readFileSync, statfsSync } from 'node:fs';

const MEMORY_POLL_MS = 100;

/** /proc is in memory, so it is read in step. A process may end at any moment, and then has no entry. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

const readProc = (pid: number | 'self', file: string): string =>
  unlessGone(() => readFileSync(`/proc/${pid}/${file}`, 'latin1')) ?? '';

const field = (text: string, name: string): string => new RegExp(`^${name}:(.*)`, 'm').exec(text)?.[1]?.trim() ?? '';
const kilobytes = (text: string, name: string): number => Number.parseInt(field(text, name), 10) || 0;

/** Parents come before their children. */
function descendants(roots: number[]): number[] {
  const found = new Set(roots);
  for (const pid of found) {
    for (const thread of unlessGone(() => readdirSync(`/proc/${pid}/task`)) ?? []) {
      for (const child of readProc(pid, `task/${thread}/children`).match(/\d+/g) ?? []) found.add(Number(child));
    }
  }
  return [...found];
}

/** The first process below `root` that is `depth` PID namespaces deeper than this one. */
export function findInit(root: number, depth: number): number | undefined {
  const depthOf = (pid: number | 'self') => field(readProc(pid, 'status'), 'NSpid').split('\t').length;
  return descendants([root]).find((pid) => depthOf(pid) === depthOf('self') + depth);
}

/**
 * A user on a cluster cannot make a control group, so this stands in for its out-of-memory killer.
 * It kills the largest process below `init` and `others` whenever they are over the limit together,
 * and calls `onFull` when no kill would help.
 */
export function watchMemory(
  init: number,
  others: () => number[],
  limit_mb: number,
  onFull: () => void,
): NodeJS.Timeout {
  const inFiles = (folder: string) => {
    const { blocks = 0, bfree = 0, bsize = 0 } = unlessGone(() => statfsSync(`/proc/${init}/root${folder}`)) ?? {};
    return ((blocks - bfree) * bsize) / 1024;
  };
  const check = () => {
    const pids = descendants([init, ...others()]);
    const available = limit_mb * 1024 - inFiles('/dev') - inFiles('/dev/shm');
    const largestIfOver = (sizeOf: (pid: number) => number) => {
      const sizes = pids.map(sizeOf);
      const isOver = sizes.reduce((sum, size) => sum + size) > available;
      return isOver ? pids[sizes.indexOf(Math.max(...sizes))] : undefined;
    };
    const resident = (pid: number) => {
      const status = readProc(pid, 'status');
      return kilobytes(status, 'RssAnon') + kilobytes(status, 'RssShmem');
    };
    // Slower to read, but it counts a page that forked processes share only once.
    const proportional = (pid: number) => {
      const rollup = readProc(pid, 'smaps_rollup');
      return kilobytes(rollup, 'Pss') - kilobytes(rollup, 'Pss_File');
    };
    const victim = largestIfOver(resident) && largestIfOver(proportional);
    if (available < 0 || victim === init) onFull();
    else if (victim) unlessGone(() => process.kill(victim, 'SIGKILL'));
  };
  return setInterval(check, MEMORY_POLL_MS);
}
