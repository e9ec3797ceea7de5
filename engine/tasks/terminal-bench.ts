import { stringify } from 'smol-toml';
import { parse } from 'yaml';
import { isRecord } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import { fromTerminalBenchCompose } from './compose-terminal-bench.ts';
import { filesIn, type TaskFile, textFile, textOf } from './files.ts';

const COMPOSE = 'docker-compose.yaml';

/** A Terminal-Bench 1 task's files, in Harbor's layout. Its tests pass when run-tests.sh exits with 0. */
export function fromTerminalBench(files: TaskFile[]): TaskFile[] {
  const {
    instruction,
    max_agent_timeout_sec = 360,
    max_test_timeout_sec = 60,
    difficulty,
    category,
    tags,
    author_name,
  } = readSettings(files);
  const [runTests, solution, composeText] = ['run-tests.sh', 'solution.sh', COMPOSE].map((path) => textOf(files, path));
  if (!runTests) throw new UsageError('run-tests.sh is missing or empty');
  const compose = composeText && fromTerminalBenchCompose(composeText);
  const config = {
    metadata: Object.fromEntries(
      Object.entries({ difficulty, category, tags, author_name }).filter(([, value]) => value),
    ),
    agent: { timeout_sec: max_agent_timeout_sec },
    verifier: { timeout_sec: max_test_timeout_sec },
    environment: { env: { TEST_DIR: '/tests' } },
  };

  // The whole folder is the build context there. Here the answers stay out of it, unless the Dockerfile asks for them.
  const dockerfile = textOf(files, 'Dockerfile') ?? '';
  const isCopied = (name: string) =>
    new RegExp(`^\\s*(COPY|ADD)\\s+(--\\S+\\s+)*(\\./)?${name}\\b`, 'im').test(dockerfile);
  const withheld = ['tests', 'solution.sh', 'solution.yaml', 'run-tests.sh', 'task.yaml'].filter(
    (name) => !isCopied(name),
  );
  const context = files.filter(({ path }) => path !== COMPOSE && !withheld.includes(path.split('/')[0] ?? ''));

  return [
    textFile('task.toml', stringify(config)),
    textFile('instruction.md', typeof instruction === 'string' ? instruction : ''),
    ...context.map((file) => ({ ...file, path: `environment/${file.path}` })),
    ...(compose ? [textFile(`environment/${COMPOSE}`, compose)] : []),
    ...filesIn(files, 'tests').filter(({ path }) => path !== 'tests/test.sh'),
    textFile('tests/test.sh', `#!/bin/bash\n(\n${runTests}\n)\necho $(($? == 0)) >/logs/verifier/reward.txt\n`),
    ...(solution === undefined ? [] : [textFile('solution/solve.sh', solution)]),
  ];
}

function readSettings(files: TaskFile[]): Record<string, unknown> {
  try {
    const settings: unknown = parse(textOf(files, 'task.yaml') ?? '');
    if (isRecord(settings)) return settings;
    throw new Error('expected a map of keys and values');
  } catch (error) {
    throw new UsageError(`task.yaml: ${messageOf(error).split('\n')[0]}`);
  }
}
