import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { call, commands, SUBMIT } from './support/model-server.mjs';
import { BASE_IMAGE, byTask, project, serve, solving, task } from './support/project.ts';

const SOLVE = 'echo 42 >/app/answer';
const observations = ({ messages }) =>
  messages.slice(2).flatMap(({ role, content }) => (role === 'assistant' ? [] : [content]));

test('oracle scores 1 and nop 0, on each form of Harbor task', async () => {
  const folder = await project({
    ...task('plain'),
    ...task('built', {
      test: '[[ $PWD == /srv && $(cat answer) == 42 && ! -e skipped ]]; echo $((! $?)) >/logs/verifier/reward.txt',
      files: {
        'task.toml': 'version = "1.0"\n[environment]\nmemory = "1G"\ncpus = 1',
        'environment/Dockerfile': `FROM ${BASE_IMAGE}\nWORKDIR /srv\nCOPY . .\nRUN chown agent /srv\nUSER agent`,
        'environment/.dockerignore': 'skipped\n',
        'environment/skipped': '',
        'environment/@half': '21',
        'solution/solve.sh': '#!/bin/bash\nbash "$(dirname "$0")/double.sh" >answer',
        'solution/double.sh': 'echo $((2 * $(cat @half)))',
      },
    }),
    ...task('served', {
      files: {
        'task.toml': '[environment.healthcheck]\ncommand = "test -e /tmp/up"\ninterval_sec = 0.2\nretries = 200',
        'environment/Dockerfile': `FROM ${BASE_IMAGE}\nENTRYPOINT ["sh", "-c", "(sleep 1; echo 42 >/tmp/up) & exec \\"$@\\"", "-"]`,
        'solution/solve.sh': 'cp /tmp/up /app/answer',
      },
    }),
    ...task('seeded', {
      toml: '[agent]\nuser = "agent"\n[verifier.env]\nWANTED = "${WANTED:-42}"\n[solution.env]\nLAST = "2"',
      test: '[[ $(cat /app/data/answer) == $WANTED ]]; echo "{\\"reward\\": $((! $?)), \\"style\\": 0.5}" >/logs/verifier/reward.json',
      files: { 'environment/data/answer': '4', 'solution/solve.sh': 'echo $LAST >>data/answer' },
    }),
    'recipe.yaml': {
      name: 'sound',
      sandbox: { network: 'none' },
      stages: {
        mine: { uses: 'import', from: 'tasks' },
        oracle: { uses: 'solve', tasks: 'mine', harness: 'oracle' },
        nop: { uses: 'solve', tasks: 'mine', harness: 'nop' },
      },
    },
  });
  const { exitCode, stages } = await folder.run();
  const clean = {
    tasks: 4,
    episodes: 4,
    standard_error: 0,
    ungraded: 0,
    lost: 0,
    causes: {},
    stops: { submitted: 4 },
    usage: { prompt_tokens: 0, completion_tokens: 0 },
  };
  expect(stages.oracle.metrics).toEqual({ ...clean, passes: 4, mean_reward: 1, pass_at_k: { 1: 1 } });
  expect(stages.nop.metrics).toEqual({ ...clean, passes: 0, mean_reward: 0, pass_at_k: { 1: 0 } });
  expect(exitCode).toBe(0);
  expect(JSON.parse((await folder.tmax('report', stages.oracle.dir, '--json')).stdout)).toEqual(stages.oracle.metrics);
  expect(await readFile(join(stages.mine.dir, 'plain', 'instruction.md'), 'utf8')).toContain('write 42');
  expect(await folder.containers()).toEqual([]);
});

test('bash_tool recovers from format errors, answers every call, truncates, and submits only when told to', async () => {
  const replies = [
    { content: 'I wonder.', reasoning_content: 'Hmm.' },
    { tool_calls: [{ ...call(''), function: { name: 'bash', arguments: '{"comm' } }] },
    { tool_calls: [call('exit 3', 'a'), call('seq 1000', 'b')] },
    { tool_calls: [call(`echo "${SUBMIT.slice(5)}" >notes; ls /tests /solution`)] },
    { tool_calls: [call('cat notes')] },
    { tool_calls: [call('echo started; sleep 100')] },
    { tool_calls: [call(`${SOLVE}; ${SUBMIT}`)] },
  ];
  const server = await serve(({ turn }) => replies[turn]);
  const instruction = '<!-- canary GUID 1 -->\n\nWrite {{ 42 }}.';
  const folder = await project({
    ...task('a', { files: { 'instruction.md': instruction } }),
    ...solving(server.model, { max_output_chars: 120, command_timeout_s: 3, temperature: 0.3 }),
  });
  const [episode] = await folder.episodes((await folder.run()).stages.solved);
  expect(episode).toMatchObject({
    outcome: { kind: 'graded', reward: 1 },
    stop: 'submitted',
    steps: 7,
    usage: { completion_tokens: 14 },
  });
  expect(observations(episode)).toEqual([
    expect.stringMatching(/^Nothing ran/),
    expect.stringMatching(/^Nothing ran/),
    '(no output)\n\n(exit_code=3)',
    expect.stringMatching(/^1\n2\n.*\[3773 characters left out.*999\n1000\n\n\(exit_code=0\)$/s),
    expect.stringMatching(/'\/tests': No such.*'\/solution': No such.*exit_code=2/s),
    `${SUBMIT.slice(5)}\n\n(exit_code=0)`,
    expect.stringMatching(/^started\n\[Stopped at the time limit.*exit_code=124/s),
    expect.stringContaining('exit_code=0'),
  ]);
  const last = server.requests.at(-1);
  expect(last).toMatchObject({ model: 'scripted', temperature: 0.3, tools: [{ function: { name: 'bash' } }] });
  expect(last.task).toMatch(/^Write \{\{ 42 \}\}\.\n/);
  expect(last.messages[2].reasoning_content).toBe('Hmm.');
  expect(last.messages[4].tool_calls[0].function.arguments).toBe('{}');
});

test('command_tags runs the last command, and takes no thought for an action', async () => {
  const replies = [
    '<think>Then <action>done</action>.</think>No tags.',
    `<command>echo first</command> or rather <COMMAND>${SOLVE}; echo second; false</COMMAND>`,
    '<action>done</action>',
  ];
  const server = await serve(({ turn }) => ({ content: replies[turn] }));
  const folder = await project({ ...task('a'), ...solving(server.model, { harness: 'command_tags' }) });
  const [episode] = await folder.episodes((await folder.run()).stages.solved);
  expect(episode).toMatchObject({ outcome: { reward: 1 }, stop: 'submitted' });
  expect(observations(episode)).toEqual([expect.stringMatching(/^Nothing ran/), 'Exit code 1.\nsecond']);
  expect(server.requests[0].tools).toBeUndefined();
});

test('an episode that is cut off is graded, unless unsubmitted is zero', async () => {
  const rest = {
    steps: () => ({ tool_calls: [call('true')] }),
    format: () => ({ content: 'Done, I think.' }),
    context: () => ({ status: 400, error: "This model's maximum context length is 100 tokens." }),
    time: () => ({ tool_calls: [call('sleep 100')] }),
  };
  const server = await serve(({ turn, task }) =>
    turn === 0 ? { tool_calls: [call(SOLVE)] } : rest[task.split(':')[0]](),
  );
  const folder = await project({
    ...task('steps'),
    ...task('format'),
    ...task('context'),
    ...task('time', { toml: '[agent]\ntimeout_sec = 4' }),
    ...solving(server.model, { max_steps: 4, max_format_errors: 2 }),
  });
  const ends = async (...args) =>
    (await folder.episodes((await folder.run(...args)).stages.solved)).map(({ stop, steps, outcome }) => [
      stop,
      steps,
      outcome.reward,
    ]);
  const stops = [
    ['context_limit', 1],
    ['format_error_limit', 3],
    ['step_limit', 4],
    ['time_limit', 2],
  ];
  expect(await ends()).toEqual(stops.map((stop) => [...stop, 1]));
  expect(await ends('--set', 'stages.solved.unsubmitted=zero')).toEqual(stops.map((stop) => [...stop, 0]));
});

test('pass@k counts attempts, and evaluate scores each model on each suite', async () => {
  let asked = 0;
  const server = await serve((request) => {
    const isRight =
      request.model === 'good' || (request.task.startsWith('easy') && request.turn === 0 && asked++ === 0);
    return commands(isRight ? SOLVE : 'true')(request);
  });
  const folder = await project({
    ...task('easy'),
    ...task('hard'),
    'recipe.yaml': {
      name: 'scores',
      models: { good: { ...server.model, model: 'good' }, poor: server.model },
      stages: {
        both: { uses: 'import', from: 'tasks' },
        one: { uses: 'import', from: 'tasks/hard' },
        scores: {
          uses: 'evaluate',
          models: ['good', 'poor'],
          suites: { both: { tasks: 'both', attempts: 4 }, one: { tasks: 'one', attempts: 1 } },
        },
      },
    },
  });
  const { metrics } = (await folder.run()).stages.scores;
  expect(metrics.poor.both).toMatchObject({
    episodes: 8,
    mean_reward: 1 / 8,
    pass_at_k: { 1: 1 / 8, 2: 1 / 4, 3: 3 / 8, 4: 1 / 2 },
  });
  expect(metrics.good).toMatchObject({ both: { mean_reward: 1 }, one: { tasks: 1, episodes: 1, mean_reward: 1 } });
  expect((await folder.tmax('run', 'recipe.yaml')).stdout).toMatch(
    /poor +both +2 +8 +1 +0.125 +0.125 +12.5% +50.0% +0 +0/,
  );
});

test('a harness can be the user’s own module, and an edit to a file that it imports counts', async () => {
  const server = await serve(({ turn }) => ({ content: turn === 0 ? SOLVE : 'bye' }));
  const folder = await project({
    ...task('a'),
    ...solving(server.model, { harness: './ideas/raw.ts' }),
    'ideas/words.ts': 'export const greeting: string = "Hello";',
    'ideas/raw.ts': `import type { Harness } from 'tmax-engine';
      import { greeting } from './words.ts';
      export default {
        open: (instruction) => [{ role: 'user', content: greeting + instruction }],
        async respond({ content }, terminal) {
          console.log('not part of the result');
          if (content === 'bye') return { kind: 'submit', messages: [] };
          return { kind: 'act', messages: [{ role: 'user', content: String((await terminal.run(content)).exit_code) }] };
        },
      } satisfies Harness;`,
  });
  expect((await folder.run()).stages.solved.metrics.mean_reward).toBe(1);
  expect(server.requests[0].task).toMatch(/^Helloa:/);
  await folder.write({ 'ideas/words.ts': 'export const greeting = { toString() { throw new Error("oops"); } };' });
  const { exitCode, stages } = await folder.run();
  expect([exitCode, stages.solved.status, stages.solved.error]).toEqual([
    1,
    'failed',
    'The harness module failed: oops',
  ]);
});

test('a key reaches the server and nothing else, and a bad one fails the stage without retries', async () => {
  const server = await serve((request) =>
    request.headers.authorization === 'Bearer right-key'
      ? commands(SOLVE)(request)
      : { status: 401, error: `Bad ${request.headers.authorization}` },
  );
  const folder = await project({ ...task('a'), ...solving({ ...server.model, api_key_env: 'AGENT_KEY' }) });
  expect(await folder.run()).toMatchObject({ exitCode: 1, error: expect.stringContaining('AGENT_KEY') });

  folder.env.AGENT_KEY = 'wrong-key';
  const refused = await folder.run();
  expect(refused.stages.solved).toMatchObject({
    status: 'failed',
    error: expect.stringContaining('401 Bad Bearer [key]'),
  });
  expect(server.requests).toHaveLength(1);

  folder.env.AGENT_KEY = 'right-key';
  expect(byTask(await folder.episodes((await folder.run()).stages.solved)).a.outcome.reward).toBe(1);
  for (const file of await readdir(folder.home, { recursive: true, withFileTypes: true })) {
    if (file.isFile())
      expect(await readFile(join(file.parentPath, file.name), 'utf8')).not.toMatch(/(right|wrong)-key/);
  }
});
