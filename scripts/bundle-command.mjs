import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { build } from 'esbuild';

/** The libraries that reading a recipe needs. Loading their hundreds of files one by one was most of `tmax plan`. */
const INLINED = [
  '@sinclair/typebox',
  'commander',
  'csv-stringify',
  'env-paths',
  'fastest-levenshtein',
  'liquidjs',
  'p-limit',
  'safe-stable-stringify',
  'lru-cache',
  'picomatch',
  'pure-rand',
  'smol-toml',
  'yaml',
];

/** Replaces the compiled command, and the threads that it starts, with bundles. Each lazy import stays lazy. */
export async function bundleCommand(path, threads) {
  const { dependencies, devDependencies, peerDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
  const declared = Object.keys({ ...dependencies, ...devDependencies, ...peerDependencies });
  const { metafile } = await build({
    entryPoints: [path, ...threads],
    outbase: 'dist',
    outdir: 'dist',
    chunkNames: `${relative('dist', dirname(path))}/chunks/[name]-[hash]`,
    allowOverwrite: true,
    bundle: true,
    splitting: true,
    platform: 'node',
    format: 'esm',
    external: declared.filter((name) => !INLINED.includes(name)),
    metafile: true,
    // Bundled CommonJS packages still require Node's built-ins.
    banner: {
      js: "import { createRequire as requireAt } from 'node:module'; const require = requireAt(import.meta.url);",
    },
  });
  const folders = Object.keys(metafile.inputs).flatMap(
    (file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? [],
  );
  writeFileSync(join(dirname(path), 'chunks', 'LICENSES.txt'), [...new Set(folders)].map(notice).join('\n\n'));
}

function notice(folder) {
  const files = readdirSync(folder).filter((name) => /^licen[cs]e/i.test(name));
  const texts = files.map((name) => readFileSync(join(folder, name), 'utf8'));
  return [folder.split('node_modules/').at(-1), ...texts].join('\n\n');
}
