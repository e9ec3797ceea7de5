// The learner's tokens per second, beside Transformers' Trainer on the same model, batches, precision and loss.
import assert from 'node:assert';
import { execa } from 'execa';
import { learnerPython } from '../dist/engine/hosts/python.js';
import { localFolder, resolveWeights } from '../dist/engine/models/weights.js';
import { judge, readOptions, summarise } from './support.mjs';

const { model, tokens, group, rounds } = readOptions({
  model: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  // The median length of a trajectory.
  tokens: [256],
  group: 8,
  rounds: 5,
});
// Both sides' heaps grow during the first steps.
const WARM_UP_STEPS = 2;

const folder = await localFolder(await resolveWeights({ model, revision: 'main' }, '.'), new AbortController().signal);
const python = await learnerPython(console.error);

for (const length of tokens) {
  const sizes = [length, group, WARM_UP_STEPS + rounds].map(String);
  const lines = await execa(python, ['bench_stock.py', folder, ...sizes], { cwd: 'learner', lines: true });
  const steps = lines.stdout.map((line) => JSON.parse(line)).slice(WARM_UP_STEPS);
  for (const { ours, stock } of steps) assert(Math.abs(ours.loss / stock.loss - 1) < 0.005, 'The losses differ.');
  const entries = ['ours', 'stock'].map((name) => ({
    name,
    figures: steps.map((step) => step.ours.tokens / step[name].seconds),
  }));
  const rates = summarise('tokens per second', entries);
  judge(`Times the rate of Trainer, at ${length} tokens`, rates.ours / rates.stock, { least: 2 });
}
