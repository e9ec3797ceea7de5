import { dirname } from 'node:path';
import { FatalError, messageOf, UsageError } from '../errors.ts';
import { displayPath } from './yaml-file.ts';

/**
 * A user's module, bundled with everything that it imports. The bundle is what keys hold and what
 * workers run, so an edit to any of its files counts, and none can change a run that is under way.
 */
export interface UserModule {
  code: string;
}

export async function bundleModule(path: string): Promise<UserModule> {
  const { build } = await import('esbuild');
  const { outputFiles } = await build({
    entryPoints: [path],
    absWorkingDir: dirname(path),
    bundle: true,
    write: false,
    platform: 'node',
    format: 'esm',
    minifyWhitespace: true,
    loader: { '.md': 'text' },
    logLevel: 'silent',
    // Bundled CommonJS packages still require Node's built-ins.
    banner: { js: "const require = (await import('node:module')).createRequire(process.execPath);" },
  }).catch((error) => {
    throw new UsageError(`${displayPath(path)} cannot be bundled: ${messageOf(error)}`);
  });
  return { code: outputFiles.map((file) => file.text).join('') };
}

export function importModule({ code }: UserModule, role: string) {
  const source = Buffer.from(`${code}\n//# sourceURL=${role}-module`).toString('base64');
  return import(/* @vite-ignore */ `data:text/javascript;base64,${source}`);
}

export async function importDefault<T>(bundled: UserModule, role: string): Promise<T> {
  const module = await importModule(bundled, role).catch((error) => {
    throw new FatalError(`The ${role} module cannot be loaded: ${messageOf(error)}`);
  });
  return module.default;
}
