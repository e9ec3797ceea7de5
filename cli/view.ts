import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import getPort from 'get-port';
import { FatalError, UsageError } from '../engine/errors.ts';
import { Store } from '../engine/store/store.ts';
import { type Catalog, openCatalog } from '../engine/view/catalog.ts';
import { toReport } from '../engine/view/save.tsx';
import { serve } from '../engine/view/server.tsx';
import { print } from './output.ts';

/** TMAX on a telephone's keys. It stays the same, so that links do. */
const DEFAULT_PORT = 8629;
/** The report is one string. */
const MAX_MB = 400;

interface Options {
  run?: string[];
  port?: string;
  save?: string;
  maxMb: string;
}

export async function viewCommand(dirs: string[], options: Options): Promise<void> {
  const [port, max_mb] = [Number(options.port ?? 0), Number(options.maxMb)];
  if (!Number.isInteger(port) || port < 0 || port > 65_535) throw new UsageError('--port must be from 0 to 65535');
  if (!(max_mb >= 0.1 && max_mb <= MAX_MB)) throw new UsageError(`--max-mb must be from 0.1 to ${MAX_MB}`);
  const catalog = await openCatalog(dirs.length > 0 ? dirs : [new Store().root], options.run);
  if (options.save) return save(catalog, options.save, max_mb);

  const wanted = options.port ? port : await getPort({ host: '127.0.0.1', port: DEFAULT_PORT });
  const server = await serve(catalog, wanted).catch((error) => {
    throw error.code === 'EADDRINUSE' ? new FatalError(`Port ${wanted} is in use. Choose another with --port.`) : error;
  });
  const stopped = Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
  print(`http://127.0.0.1:${(server.address() as { port: number }).port}/`);
  console.error('Open that address in a browser. Ctrl-C stops the page, and no run.');
  await stopped;
}

async function save(catalog: Catalog, path: string, max_mb: number): Promise<void> {
  const runs = (await catalog()).filter(({ is_latest }) => is_latest);
  if (runs.length === 0) throw new UsageError('There is no run to save.');
  const { html, pages, omission } = await toReport(runs, max_mb);
  await writeFile(path, html);
  console.error(`Saved ${pages} pages to ${path}.${omission ? ` ${omission} --max-mb raises the limit.` : ''}`);
}
