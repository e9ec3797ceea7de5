import { readdir, readFile } from 'node:fs/promises';
import type { TSchema } from '@sinclair/typebox';
import { parse } from 'yaml';
import { type FixtureFile, PACKAGE_PATTERN, Services } from '../../schemas/writing.ts';
import { FatalError, messageOf } from '../errors.ts';
import { packagePath } from '../paths.ts';
import { violations } from '../recipe/validate.ts';
import type { TaskFile } from '../tasks/files.ts';
import { template } from '../text.ts';
import { dockerfile, type Image, withPackages } from './images.ts';
import { layOut } from './layout.ts';
import { Unreadable } from './reply.ts';
import type { Axes } from './sampler.ts';

export const PARTS = [
  ...['instruction', 'truth', 'secrets'],
  ...['packages', 'fixture', 'services', 'setup', 'initial_test'],
  ...['verifier', 'solution'],
] as const;
export type Part = (typeof PARTS)[number];

/** What the model has written of a task so far. A part that it has not written is empty. */
export type Draft = Record<Part, string>;
export const EMPTY_DRAFT = Object.fromEntries(PARTS.map((part) => [part, ''])) as Draft;

/** The scripts that every written task has, or is probed with, by file name. */
export type Scaffold = Record<'test.sh' | 'conftest.py' | 'services.sh' | 'find-leaks.sh' | 'find-openings.sh', string>;

/** What is settled about a task before the model writes any of it. */
export interface Commission {
  axes: Axes;
  /** The axes in words. */
  brief: string;
  /** With the fixture's tools. */
  image: Image;
  fixture?: FixtureFile;
  scaffold: Scaffold;
  agent_timeout_s: number;
}

const VERIFIER_TIMEOUT_S = 300;
/** Enough for a host that has none of the shared layers. */
const BUILD_TIMEOUT_S = 3600;
const MEMORY_MB = 2048;

/** How models fill a block that they were told they may leave empty. */
const NOTHING = /^\(?(none|nothing|empty)\)?\.?$/i;

export const START_SERVICES = '/usr/local/bin/services start';

/** The scripts are gone by the end of the step, so no sandbox has them. */
const BUILD = `COPY build /private/build
RUN cd /app && bash -e /private/build/fixture.sh && bash -e /private/build/setup.sh && \\
    rm -r /private/build && chown -R agent:agent /app /home/agent`;

export async function readScaffold(): Promise<Scaffold> {
  const names = (await readdir(packagePath('recipes', 'scaffold'))).filter((name) => /\.(sh|py)$/.test(name));
  const read = async (name: string) => [name, await readFile(packagePath('recipes', 'scaffold', name), 'utf8')];
  return Object.fromEntries(await Promise.all(names.map(read)));
}

function readData<T>(draft: Draft, part: Part, schema: object): T {
  let data: unknown;
  try {
    // An alias could make the data contain itself.
    data = parse(draft[part].replace(NOTHING, ''), { logLevel: 'error', maxAliasCount: 0 }) ?? {};
  } catch (error) {
    throw new Unreadable(`<${part}> is not YAML: ${messageOf(error)}`);
  }
  const faults = violations(schema as TSchema, data).map(({ path, message }) => `${path.join('.')} ${message}`);
  if (faults.length > 0) throw new Unreadable(`In <${part}>: ${faults.join('; ')}`);
  return data as T;
}

// ajv keeps every schema object that it has compiled, so each kind of fixture gets just one.
const specificationSchemas = new WeakMap<FixtureFile, object>();

function specificationSchema(fixture: FixtureFile): object {
  const { fields } = fixture;
  const schema = specificationSchemas.get(fixture) ?? {
    type: 'object',
    properties: fields,
    required: Object.keys(fields),
    additionalProperties: false,
  };
  specificationSchemas.set(fixture, schema);
  return schema;
}

/** The parts of a draft that are data. Throws `Unreadable` if one is malformed. */
export function readEnvironment(draft: Draft, { axes, fixture }: Commission) {
  const packages = draft.packages
    .replace(NOTHING, '')
    .split(/[\s,]+/)
    .filter(Boolean);
  const stray = packages.find((name) => !new RegExp(PACKAGE_PATTERN).test(name));
  if (stray) throw new Unreadable(`<packages> must hold only names of Debian packages, not ${JSON.stringify(stray)}.`);
  const services = Object.entries(readData<Services>(draft, 'services', Services));
  if (services.length < (fixture?.min_services ?? 0))
    throw new Unreadable(`<services> must declare at least ${fixture?.min_services} services.`);
  const specification = fixture ? readData<object>(draft, 'fixture', specificationSchema(fixture)) : {};
  const fill = (source = '') => {
    try {
      return template(source)(specification);
    } catch (error) {
      throw new FatalError(`The file of the fixture ${axes.fixture_kind} has a fault: ${messageOf(error)}`);
    }
  };
  return { packages, services, make: fill(fixture?.make), recover: fill(fixture?.recover) };
}

export function toTaskFiles(draft: Draft, commission: Commission): TaskFile[] {
  const { axes, image, scaffold, agent_timeout_s } = commission;
  const { packages, services, make } = readEnvironment(draft, commission);
  const hasServices = services.length > 0;
  const install = hasServices ? ['COPY services.sh /usr/local/bin/services'] : [];
  const solution = draft.solution.startsWith('#!') ? draft.solution : `#!/bin/bash\n${draft.solution}`;
  return layOut({
    metadata: axes,
    instruction: draft.instruction,
    agent_timeout_s,
    verifier_timeout_s: VERIFIER_TIMEOUT_S,
    memory_mb: MEMORY_MB,
    environment: {
      build_timeout_sec: BUILD_TIMEOUT_S,
      // A health check runs before the agent does on every backend, which an entrypoint does not.
      healthcheck: hasServices ? { command: START_SERVICES, timeout_sec: 120, retries: 1 } : undefined,
    },
    files: {
      'environment/Dockerfile': dockerfile([...withPackages(image, packages), ...install, BUILD]),
      'environment/build/fixture.sh': make,
      'environment/build/setup.sh': `${draft.setup}\n`,
      ...(hasServices && { 'environment/services.sh': template(scaffold['services.sh'])({ services }) }),
      'tests/test.sh': scaffold['test.sh'],
      'tests/conftest.py': scaffold['conftest.py'],
      'tests/test_initial_state.py': `${draft.initial_test}\n`,
      'tests/test_final_state.py': `${draft.verifier}\n`,
      'tests/truth.md': `${draft.truth}\n`,
      ...(draft.solution && { 'solution/solve.sh': `${solution}\n` }),
    },
  });
}

/** A task that is only an image, to have a backend build it. */
export const imageOnly = (image: Image): TaskFile[] =>
  layOut({
    metadata: {},
    instruction: 'Nothing.',
    agent_timeout_s: 1,
    verifier_timeout_s: 1,
    memory_mb: MEMORY_MB,
    environment: { build_timeout_sec: BUILD_TIMEOUT_S },
    files: { 'environment/Dockerfile': dockerfile(image), 'tests/test.sh': 'exit 1\n' },
  });
