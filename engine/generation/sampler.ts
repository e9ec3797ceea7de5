import { range, sum } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { chooser, Random, type Weighted } from '../random.ts';

export interface Domain {
  summary: string;
  skill_types: Weighted<string>;
  /** By skill type. */
  skills: Record<string, Weighted<string>>;
  personas: Weighted<string>;
  anchors: Weighted<string>;
}

/** A distribution over tasks. Values are sorted and their weights positive. */
export interface Mix {
  axes: Record<string, Weighted<string>>;
  /** The axes whose weights win where the rules cannot honour them all. */
  pinned: string[];
  exclude: Record<string, string[]>[];
  domains: Record<string, Domain>;
  skills_per_task: number[];
  anchor_probability: number;
}

/** One task's value on each axis. */
export type Axes = Record<string, string | string[] | null>;

const MAX_COMBINATIONS = 50_000;
const MAX_FITTING_ROUNDS = 500;

/** A draw is a pure function of the mix, the seed and the index. */
export function sampler(mix: Mix): (seed: number, index: number) => Axes {
  const names = Object.keys(mix.axes).sort();
  const ruled = names.filter((name) => mix.exclude.some((rule) => Object.hasOwn(rule, name)));
  const groups = [
    fitted(mix, ruled),
    ...names.filter((name) => !ruled.includes(name)).map((name) => combinations(mix, [name])),
  ].map(chooser);
  const domains = new Map(Object.entries(mix.domains).map(([name, domain]) => [name, domainSampler(domain, mix)]));
  return (seed, index) => {
    const random = new Random('axes', seed, index);
    const axes: Axes = {};
    for (const choose of groups) Object.assign(axes, choose(random));
    const withinDomain = domains.get(axes.domain as string);
    return withinDomain ? Object.assign(withinDomain(random, axes.domain as string), axes) : axes;
  };
}

type Combination = Record<string, string>;

function combinations({ axes }: Mix, names: string[]): Weighted<Combination> {
  return names.reduce<Weighted<Combination>>(
    (earlier, name) => {
      const values = axes[name] ?? [];
      if (earlier.length * values.length > MAX_COMBINATIONS)
        throw new UsageError(`the axes that the rules name have over ${MAX_COMBINATIONS} combinations, the limit`);
      return earlier.flatMap(([others, weight]) =>
        values.map(([value, own]): [Combination, number] => [{ ...others, [name]: value }, weight * own]),
      );
    },
    [[{}, 1]],
  );
}

/**
 * Drawing again after a clash would starve the values that clash most. Iterative proportional fitting weights the
 * allowed combinations instead, so that each axis keeps its stated distribution.
 */
function fitted(mix: Mix, names: string[]): Weighted<Combination> {
  const clashes = (values: Combination) =>
    mix.exclude.some((rule) => Object.entries(rule).every(([name, among]) => among.includes(values[name] as string)));
  const allowed = combinations(mix, names).filter(([values]) => !clashes(values));
  if (allowed.length === 0) throw new UsageError('the rules exclude every combination of the axes');

  const pinnedLast = names.toSorted((a, b) => Number(mix.pinned.includes(a)) - Number(mix.pinned.includes(b)));
  const margins = pinnedLast.flatMap((name) => {
    const cellsByValue = (mix.axes[name] ?? [])
      .map(([value, weight]) => ({ weight, cells: allowed.filter(([values]) => values[name] === value) }))
      .filter(({ cells }) => cells.length > 0);
    const total = sum(cellsByValue.map(({ weight }) => weight));
    return cellsByValue.map(({ weight, cells }) => ({ share: weight / total, cells }));
  });
  for (let round = 0, error = 1; round < MAX_FITTING_ROUNDS && error > 1e-9; round++) {
    error = 0;
    for (const { share, cells } of margins) {
      const actual = sum(cells.map(([, weight]) => weight));
      error = Math.max(error, Math.abs(actual - share));
      for (const cell of cells) cell[1] = (cell[1] / actual) * share;
    }
  }
  return allowed;
}

/** The first skill belongs to the skill type, and the rest come from the whole domain. */
function domainSampler(domain: Domain, { skills_per_task, anchor_probability }: Mix) {
  const all = domain.skill_types.flatMap(([type]) => domain.skills[type] ?? []);
  const distinct = new Set(all.map(([skill]) => skill)).size;
  const chooseType = chooser(
    domain.skill_types.map(([name, weight]) => [{ name, chooseSkill: chooser(domain.skills[name] ?? []) }, weight]),
  );
  const [chooseSkill, choosePersona, chooseAnchor] = [chooser(all), chooser(domain.personas), chooser(domain.anchors)];
  return (random: Random, name: string): Axes => {
    const type = chooseType(random);
    const skills = [type.chooseSkill(random)];
    for (const _ of range(Math.min(random.pick(skills_per_task), distinct) - 1)) {
      const skill = chooseSkill(random);
      skills.push(skills.includes(skill) ? chooser(all.filter(([other]) => !skills.includes(other)))(random) : skill);
    }
    const persona = choosePersona(random);
    const isAnchored = random.fraction() < anchor_probability && domain.anchors.length > 0;
    const anchor = isAnchored ? chooseAnchor(random) : null;
    return { domain: name, skill_type: type.name, primitive_skills: skills, persona, anchor };
  };
}
