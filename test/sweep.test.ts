import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { loadRecipe } from '../engine/recipe/load.ts';
import { overSeeds } from '../engine/report/seeds.ts';
import { project, tinyModel } from './support/project.ts';

async function load(stages, { set = [], files = {} } = {}) {
  const folder = await project({
    'base.yaml': { name: 'sweeps', models: { base: tinyModel() }, stages: { corpus: { uses: 'generate', count: 2 } } },
    'recipe.yaml': `extends: ./base.yaml\nstages:${stages}`,
    ...files,
  });
  const experiment = await loadRecipe({ recipe: join(folder.root, 'recipe.yaml'), set });
  return Object.fromEntries(experiment.stages.map((stage) => [stage.name, stage]));
}

const faultsOf = (...args) =>
  load(...args).then(
    () => [],
    (error) => error.message.replace(/\/[^:]*\/(\w+\.yaml)/g, '$1').split('\n'),
  );

describe('a sweep', () => {
  test('is a grid of variants that share what is upstream, with names that no order changes', async () => {
    const stages = await load(`
  policy: { uses: rl, model: base, tasks: corpus, sweep: { seed: [1, 2], learning_rate: [1.0e-6, 0.01] } }`);
    expect(Object.keys(stages).sort()).toEqual([
      'corpus',
      'policy+learning_rate=0.01+seed=1',
      'policy+learning_rate=0.01+seed=2',
      'policy+learning_rate=1e-6+seed=1',
      'policy+learning_rate=1e-6+seed=2',
    ]);
    const { policy } = await load('\n  policy: { uses: rl, model: base, tasks: corpus, seed: 2, learning_rate: 0.01 }');
    expect(stages['policy+learning_rate=0.01+seed=2']).toEqual({ ...policy, name: 'policy+learning_rate=0.01+seed=2' });
  });

  test('takes named settings, in which null deletes and a path starts from its own file', async () => {
    const stages = await load(
      `
  policy:
    uses: rl
    model: base
    tasks: corpus
    steps: 7
    sweep: { arm: { real: {}, control: { reward: ./zero.ts, steps: null } } }`,
      { files: { 'zero.ts': 'export default () => 123456' } },
    );
    const [real, control] = ['real', 'control'].map((arm) => JSON.stringify(stages[`policy+arm=${arm}`].settings));
    expect(real).toContain('"steps":7');
    expect(real).not.toContain('123456');
    expect(control).toContain('"steps":500');
    expect(control).toContain('123456');
  });

  test('carries on downstream: seeds are paired, other keys are crossed, and evaluate takes all', async () => {
    const stages = await load(`
  warm: { uses: rl, model: base, tasks: corpus, sweep: { seed: [1, 2], steps: [3, 4] } }
  policy: { uses: rl, model: warm, tasks: corpus, sweep: { seed: [1, 2], steps: [5] } }
  one: { uses: solve, tasks: corpus, model: warm+seed=2+steps=3.0 }
  some: { uses: solve, tasks: corpus, model: warm+steps=4 }
  hard: { uses: filter, tasks: corpus, pass_rate: { from: some, below: 1 } }
  scores: { uses: evaluate, models: [base, policy+warm.steps=3, policy], suites: { all: { tasks: corpus, allow_trained_on: true } } }`);
    expect(stages['policy+steps=5+warm.steps=4+seed=2'].needs).toContain('warm+steps=4+seed=2');
    expect(stages.one).toMatchObject({ seed: 42, needs: ['warm+steps=3+seed=2', 'corpus'] });
    expect(stages['some+seed=1']).toMatchObject({ seed: 1, needs: ['warm+steps=4+seed=1', 'corpus'] });
    expect(stages['hard+seed=2'].needs).toContain('some+seed=2');
    expect(stages.scores.settings.models.map(({ name }) => name)).toEqual([
      'base',
      ...[3, 4].flatMap((steps) => [1, 2].map((seed) => `policy+steps=5+warm.steps=${steps}+seed=${seed}`)),
    ]);
    expect(Object.keys(stages)).toHaveLength(1 + 4 + 4 + 1 + 2 + 2 + 1);
  });

  test('gives each variant’s own checkpoint', async () => {
    const { scores } = await load(`
  policy: { uses: rl, model: base, tasks: corpus, sweep: { seed: [1, 2] } }
  other: { uses: generate, count: 2, seed: 1 }
  scores: { uses: evaluate, models: [policy@200], suites: { all: { tasks: other } } }`);
    expect(scores.settings.models).toMatchObject(
      [1, 2].map((seed) => ({ name: `policy+seed=${seed}@200`, source: { stage: `policy+seed=${seed}`, step: 200 } })),
    );
  });

  test('shows each fault once, at the line that holds it', async () => {
    const faults = await faultsOf(
      `
  policy:
    uses: rl
    model: base
    tasks: corpsu
    sweep:
      seed: [1, 2]
      steps:
        - 3
        - 0
      arm:
        odd: { temperatur: 1 }
  paths: { uses: rl, model: base, tasks: corpus, sweep: { reward: [./a.ts] } }
  lone: { uses: rl, model: policy+seed=3+steps=3+arm=odd, tasks: corpus }
  third: { uses: rl, model: policy+steps=3, tasks: corpus, sweep: { seed: [3] } }
  huge: { uses: generate, count: 1, sweep: { seed: [${[...Array(11).keys()]}], count: [${[...Array(10).keys()]}] } }
  fixed: { uses: generate, sweep: { count: [1, 2] } }
  scalar: { uses: generate, count: 1, sweep: { seed: 3 } }
  countless:
    uses: generate
    sweep: { seed: [1, 2] }`,
      { set: ['stages.fixed.count=3'] },
    );
    expect(faults.sort()).toEqual([
      '--set: stages.fixed.count: has no effect, because it is swept at recipe.yaml:18; set that list',
      'recipe.yaml:11: stages.policy.steps: must be >= 1, not 0',
      'recipe.yaml:13: stages.policy.temperatur: unknown key; did you mean "temperature"?',
      expect.stringContaining("recipe.yaml:14: stages.paths.sweep.reward.0: cannot be part of a variant's name"),
      expect.stringContaining('recipe.yaml:15: stages.lone.model: "policy" has no such variant; '),
      'recipe.yaml:16: stages.third.model: "policy+steps=3" has no variant to pair with third+seed=3',
      'recipe.yaml:17: stages.huge.sweep: makes 110 variants; the limit is 100',
      'recipe.yaml:19: stages.scalar.sweep.seed: must be a list or a map, not 3',
      'recipe.yaml:20: stages.countless.count: is required',
      'recipe.yaml:6: stages.policy.tasks: "corpsu" is not a stage that gives tasks; did you mean "corpus"?',
    ]);
  });

  test('is refused when the sweeps that it follows make it too large, or when it needs itself', async () => {
    const eleven = `sweep: { steps: [${[...Array(11).keys()].map((step) => step + 1)}] }`;
    expect(
      await faultsOf(`
  a: { uses: rl, model: base, tasks: corpus, ${eleven} }
  b: { uses: rl, model: a, tasks: corpus, ${eleven} }
  loop: { uses: rl, model: loop, tasks: corpus, sweep: { seed: [1] } }`),
    ).toEqual([
      'recipe.yaml:4: stages.b: with the sweeps that it follows, makes 121 variants; the limit is 100',
      'recipe.yaml:5: stages.loop: needs itself: loop+seed=1 → loop+seed=1',
    ]);
  });
});

test('each seed counts once in the mean and the spread, and one that has no score is left out', () => {
  const run = (model, mean_reward, pass_at_k) => ({ model, metrics: { mean_reward, pass_at_k } });
  const runs = [run('a', 0.2, { 1: 0.2, 2: 0.5 }), run('b', 0.4, { 1: 0.4 }), run('c', 0.6, { 1: 0.6 })];
  expect(overSeeds([...runs, run('lost', null, {})])).toEqual({
    mean_reward: expect.closeTo(0.4),
    pass_at_k: { 1: expect.closeTo(0.4), 2: 0.5 },
    seeds: {
      variants: ['a', 'b', 'c', 'lost'],
      mean_reward_std: expect.closeTo(0.2),
      pass_at_k_std: { 1: expect.closeTo(0.2), 2: null },
    },
  });
});
