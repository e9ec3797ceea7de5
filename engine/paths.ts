import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import envPaths from 'env-paths';

const packageRoot = dirname(createRequire(import.meta.url).resolve('tmax-engine/package.json'));

/** A file that ships with the package. */
export const packagePath = (...parts: string[]): string => join(packageRoot, ...parts);

/** A file in the user's cache, which outlives any store. */
export const cachePath = (...parts: string[]): string => join(envPaths('tmax', { suffix: '' }).cache, ...parts);
