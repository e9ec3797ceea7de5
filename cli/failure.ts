import { inspect } from 'node:util';
import { isExplained, messageOf, UsageError } from '../engine/errors.ts';
import { plain, printJson } from './output.ts';

const FULL_DISK = 'Free some space; tmax gc frees what no run needs. Then run the same command.';
const NO_ACCESS = 'Check the rights to that path. To keep the store elsewhere, set TMAX_HOME.';

/** The next step after a system error. */
const ADVICE: Record<string, string> = {
  ENOSPC: FULL_DISK,
  EDQUOT: FULL_DISK,
  EACCES: NO_ACCESS,
  EROFS: NO_ACCESS,
  ENOTDIR: 'A file is where that path needs a folder. To keep the store elsewhere, set TMAX_HOME.',
  EMFILE: 'Raise the limit on open files with ulimit -n, or lower sandbox.concurrency.',
};

function explain(error: unknown): string {
  const { syscall, code = '', message } = Object(error) as NodeJS.ErrnoException;
  if (syscall) return `${message}\n${ADVICE[code] ?? ''}`.trim();
  if (isExplained(error)) return message;
  return `${inspect(error)}\nThis looks like a fault in tmax. Finished work is kept.`;
}

/** Says why a command failed, and gives its exit status. */
export function reportFailure(error: unknown): number {
  console.error(plain(explain(error)));
  if (process.argv.includes('--json')) printJson({ status: 'failed', error: messageOf(error) });
  return error instanceof UsageError ? 2 : 1;
}
