import { readFileSync } from 'node:fs';
import { stringify } from 'smol-toml';
import { isRecord, once } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import { packagePath } from '../paths.ts';
import { convertDefinition } from './container-definition.ts';
import { type Parts, type TaskFile, textFile, textOf } from './files.ts';
import { withOurAxes } from './tmax-axes.ts';

const VERIFIER = 'test_final_state.py';
const TESTS = [VERIFIER, 'test_initial_state.py'];
const AXES = [
  ...['domain', 'skill_type', 'primitive_skills', 'scenario', 'anchor', 'language', 'task_complexity'],
  ...['command_complexity', 'fixture_kind', 'verifier_kind', 'corpus_kind', 'base_image'],
];
/** TMax's first tasks are older than these axes. */
const FIRST_MIX = { fixture_kind: 'text_only', verifier_kind: 'exact_text', corpus_kind: 'legacy' };

const TEST_SCRIPT = `#!/bin/bash
cd /tests && python3 -m pytest -rA ${VERIFIER}
echo $(($? == 0)) >/logs/verifier/reward.txt
`;

const intricateBase = once(() => readFileSync(packagePath('recipes', 'imports', 'tmax-intricate.Dockerfile'), 'utf8'));

/** Its built image and its recorded solutions are not. */
export const isTmaxPart: Parts = (name) => ['task.json', 'container.def', 'fixtures', ...TESTS].includes(name);

/** A task of TMax or of Endless Terminals, in Harbor's layout, with the limits that TMax gives its own export. */
export function fromTmax(files: TaskFile[]): TaskFile[] {
  const record = readRecord(files);
  const { description, truth, base_image } = record;
  const definition = textOf(files, 'container.def');
  if (typeof description !== 'string' || !description.trim()) throw new UsageError('task.json has no description');
  if (!definition) throw new UsageError('container.def is missing or empty');
  if (!files.some(({ path, type }) => path === VERIFIER && type === 'file'))
    throw new UsageError(`${VERIFIER} is missing`);

  const { image, instructions, context, start } = convertDefinition(definition, files);
  const base = base_image === 'intricate' ? [intricateBase()] : [];
  const axes = Object.fromEntries(AXES.flatMap((axis) => (isAxisValue(record[axis]) ? [[axis, record[axis]]] : [])));
  const config = {
    metadata: withOurAxes(axes.domain ? { ...FIRST_MIX, ...axes } : axes),
    agent: { timeout_sec: 600 },
    verifier: { timeout_sec: 120 },
    environment: {
      cpus: 1,
      memory_mb: 2048,
      build_timeout_sec: base.length > 0 ? 3600 : 600,
      // A health check runs before the agent does on every backend, which an entrypoint does not.
      healthcheck: start ? { command: start, retries: 1 } : undefined,
    },
  };
  const dockerfile = [`FROM ${image}`, ...base, ...instructions, 'WORKDIR /home/user'];
  const under = (folder: string) => (file: TaskFile) => ({ ...file, path: `${folder}/${file.path}` });
  return [
    textFile('task.toml', stringify(config)),
    textFile('instruction.md', description.replaceAll('\r\n', '\n')),
    textFile('environment/Dockerfile', `${dockerfile.join('\n')}\n`),
    ...context.map(under('environment')),
    textFile('tests/test.sh', TEST_SCRIPT),
    ...files.filter(({ path }) => TESTS.includes(path)).map(under('tests')),
    ...(typeof truth === 'string' && truth ? [textFile('tests/truth.md', truth)] : []),
  ];
}

const isAxisValue = (value: unknown) => value !== 'unknown' && [value].flat().every((part) => typeof part === 'string');

function readRecord(files: TaskFile[]): Record<string, unknown> {
  try {
    const record: unknown = JSON.parse(textOf(files, 'task.json') ?? '');
    if (isRecord(record)) return record;
    throw new Error('expected an object');
  } catch (error) {
    throw new UsageError(`task.json: ${messageOf(error)}`);
  }
}
