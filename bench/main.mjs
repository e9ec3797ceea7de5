// `npm run bench -- NAME [options]`. Run it on an otherwise idle machine.
const BENCHMARKS = [
  'rollouts',
  'command',
  'paced',
  'asynchronous',
  'screening',
  'learner',
  'generate',
  'startup',
  'stages',
  'replay',
  'corpus',
  'scale',
  'leaks',
  'learning',
  'view',
];

const [name] = process.argv.splice(2, 1);
if (!BENCHMARKS.includes(name)) {
  console.error(`Name a benchmark: ${BENCHMARKS.join(', ')}`);
  process.exit(2);
}
await import(`./${name}.mjs`);
