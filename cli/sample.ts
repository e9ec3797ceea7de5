import { pipeline } from 'node:stream/promises';
import { range } from '../engine/collections.ts';
import { ignoring, UsageError } from '../engine/errors.ts';
import { withFeedback } from '../engine/generation/feedback.ts';
import { sampler } from '../engine/generation/sampler.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import { finishedManifests } from '../engine/runs/plan.ts';
import type { Generate } from '../engine/stages/generate.ts';
import { Store } from '../engine/store/store.ts';

const LINES_AT_ONCE = 1000;

export async function sampleCommand(recipe: string, options: { stage?: string; count?: string; set?: string[] }) {
  const experiment = await loadRecipe({ recipe, set: options.set });
  const written = experiment.stages.flatMap(({ name, uses, seed, needs, settings }) => {
    const generate = settings as Generate;
    return uses === 'generate' && 'model' in generate ? [{ name, seed, needs, ...generate }] : [];
  });
  const names = written.map(({ name }) => name);
  const name = options.stage ?? (names.length === 1 ? names[0] : '');
  const stage = written.find((candidate) => candidate.name === name);
  if (!stage) throw new UsageError(`--stage must name a generate stage with a model; ${suggest(name ?? '', names)}`);
  if (!/^\d{1,9}$/.test(options.count ?? '0')) throw new UsageError('--count must be a whole number below 1000000000');
  const count = Number(options.count ?? stage.count);

  const results = stage.feedback ? await finishedManifests(new Store(), experiment) : undefined;
  const input = (need: string) => {
    const result = results?.get(need);
    if (!result) throw new UsageError(`The weights of ${name} depend on ${need}, which has not run yet.`);
    return result;
  };
  const draw = sampler(withFeedback(stage.taxonomy.mix, stage.feedback, input));
  const { seed } = stage;
  function* chunks() {
    for (let first = 0; first < count; first += LINES_AT_ONCE) {
      const draws = range(Math.min(LINES_AT_ONCE, count - first)).map((offset) => draw(seed, first + offset));
      yield draws.map((axes) => `${JSON.stringify(axes)}\n`).join('');
    }
  }
  await pipeline(chunks, process.stdout, { end: false }).catch(ignoring('EPIPE'));
}
