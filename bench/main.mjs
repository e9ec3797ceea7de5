// `npm run bench -- NAME [options]`. Run it on an otherwise idle machine.
const BENCHMARKS = { rollouts: './rollouts.mjs', replay: './replay.mjs' };

const [name] = process.argv.splice(2, 1);
if (!Object.hasOwn(BENCHMARKS, name)) {
  console.error(`Name a benchmark: ${Object.keys(BENCHMARKS).join(', ')}`);
  process.exit(2);
}
await import(BENCHMARKS[name]);
