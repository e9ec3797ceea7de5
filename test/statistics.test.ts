import fc from 'fast-check';
import { expect, test } from 'vitest';
import { mean, range, sum } from '../engine/collections.ts';
import { Random } from '../engine/random.ts';
import { compare } from '../engine/report/pairing.ts';
import { clusteredStandardError, t95 } from '../engine/report/statistics.ts';

const episodesOf = (rewards) =>
  Object.entries(rewards).flatMap(([task, list]) =>
    list.map((reward) => ({ task, outcome: reward === null ? { kind: 'lost' } : { kind: 'graded', reward } })),
  );

test("t95 gives the tabulated values of Student's t", () => {
  const tabulated = { 1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764, 9: 2.2622, 30: 2.0423, 100: 1.984, 100000: 1.96 };
  for (const [df, value] of Object.entries(tabulated)) expect(t95(Number(df))).toBeCloseTo(value, 3);
});

test('with equal attempts, the standard error is that of the task means, and repeating attempts does not shrink it', () => {
  const rewards = fc.array(fc.constantFrom(0, 0.25, 1), { minLength: 3, maxLength: 3 });
  const property = fc.property(fc.array(rewards, { minLength: 2 }), (tasks) => {
    const means = tasks.map(mean);
    const expected = Math.sqrt(
      sum(means.map((value) => (value - mean(means)) ** 2)) / (means.length - 1) / means.length,
    );
    expect(clusteredStandardError(tasks)).toBeCloseTo(expected, 10);
    expect(clusteredStandardError([[], ...tasks.map((task) => [...task, ...task])])).toBeCloseTo(expected, 10);
  });
  fc.assert(property, { seed: 1 });
  expect(clusteredStandardError([[0, 1], []])).toBeNull();
});

test('the interval covers the true difference about 95 times in 100', () => {
  const random = new Random('coverage');
  const attempts = (chance) => range(5).map(() => Number(random.integer(0, 99) < chance));
  const covered = range(1000).map(() => {
    const chances = range(20).map(() => random.integer(0, 90));
    const side = (gain) => episodesOf(chances.map((chance) => attempts(chance + gain)));
    const [low, high] = compare(side(10), side(0)).interval_95;
    return Number(low <= 0.1 && 0.1 <= high);
  });
  expect(Math.abs(mean(covered) - 0.95)).toBeLessThan(0.02);
});

test('pairs leave out lost episodes and tasks of one side, and match a package name only to a bare one', () => {
  const ours = episodesOf({ 'org/a': [1, null], b: [0, 1], c: [null], 'one/d': [1] });
  const theirs = episodesOf({ a: [0, 0], b: [1], c: [1], 'other/d': [0] });
  expect(compare(ours, theirs)).toMatchObject({ tasks: 2, unpaired: 3, difference: 0.25, better: 1, worse: 1 });
  expect(compare(ours, [])).toMatchObject({ tasks: 0, difference: null, interval_95: null });
});
