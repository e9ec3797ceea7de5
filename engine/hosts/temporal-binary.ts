import { chmod, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { messageOf } from '../errors.ts';
import { cachePath } from '../paths.ts';
import { Store } from '../store/store.ts';
import { mustRun, onPath, run, type Say } from './commands.ts';

const VERSION = '1.7.0';
const DOWNLOAD_TIMEOUT_MS = 600_000;

/** The `temporal` command, from PATH or the user's cache. */
export async function temporalBinary(say?: Say): Promise<string> {
  const cache = new Store(cachePath('temporal'));
  const found = (await onPath('temporal')) ?? (await onPath(cache.path(VERSION, 'temporal')));
  if (found) return found;
  if (!say) throw mustRun('A local run needs the temporal command.', 'tmax setup');

  say(`Downloading Temporal ${VERSION}`);
  await cache.commit(VERSION, (folder) =>
    download(folder).catch((error) =>
      installFromConda(folder, `Temporal cannot be downloaded (${messageOf(error)}).`, say),
    ),
  );
  return cache.path(VERSION, 'temporal');
}

async function download(folder: string): Promise<void> {
  const platform = `${process.platform}_${process.arch === 'x64' ? 'amd64' : process.arch}`;
  const url = `https://github.com/temporalio/cli/releases/download/v${VERSION}/temporal_cli_${VERSION}_${platform}.tar.gz`;
  const { ok, status, body } = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) });
  if (!ok || !body) throw new Error(`status ${status}`);
  await pipeline(body, (await import('tar')).extract({ cwd: folder, strict: true }, ['temporal']));
  await chmod(join(folder, 'temporal'), 0o755);
}

async function installFromConda(folder: string, problem: string, say: Say): Promise<void> {
  const conda = (await onPath('micromamba')) ?? (await onPath('mamba')) ?? (await onPath('conda'));
  if (!conda) {
    throw mustRun(
      problem,
      process.platform === 'darwin' ? 'brew install temporal' : 'curl -sSf https://temporal.download/cli.sh | sh',
    );
  }
  say(`${problem} Installing it from conda-forge`);
  const prefix = join(folder, 'conda');
  await run(conda, [
    'create',
    '--yes',
    '--quiet',
    '--prefix',
    prefix,
    '--override-channels',
    '--channel',
    'conda-forge',
    'temporalio-cli',
  ]);
  await symlink('conda/bin/temporal', join(folder, 'temporal'));
}
