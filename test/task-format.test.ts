import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { commands } from './support/model-server.mjs';
import { BASE_IMAGE, byTask, project, serve, solving, task } from './support/project.ts';

const rewardIf = (condition) => `${condition}; echo $((! $?)) >/logs/verifier/reward.txt`;
const noTopLevel = { 'instruction.md': null, 'solution/solve.sh': null };
const step = (name, files) =>
  Object.fromEntries(
    Object.entries({ 'instruction.md': `${name}.`, ...files }).map(([path, text]) => [`steps/${name}/${path}`, text]),
  );

test('steps share a sandbox, each with its own conversation, files and tests, and stop early', async () => {
  const replies = {
    first: 'echo one >answer',
    second: 'ls /tests; cp given answer',
    third: 'true',
    vandal: 'rm -f answer',
    broken: 'rm /usr/bin/tar',
  };
  const server = await serve((request) => commands(replies[request.task.split('.')[0]])(request));
  const steps = (...names) => names.map((name) => `[[steps]]\nname = "${name}"\nmin_reward = 0.5\n`).join('');
  const files = {
    ...noTopLevel,
    'tests/expected': 'one',
    ...step('first', { 'solution/solve.sh': replies.first }),
    ...step('second', {
      'tests/expected': 'one two',
      'workdir/more': 'two',
      'workdir/setup.sh': 'test -e answer && echo $(cat answer more) >given',
    }),
    ...step('third', { 'tests/expected': 'three' }),
    ...step('vandal'),
    ...step('broken'),
  };
  const stepped = (name, toml) =>
    task(name, { toml, files, test: rewardIf('[[ $(cat answer) == $(cat /tests/expected) ]]') });
  const folder = await project({
    ...stepped('mean', steps('first', 'second', 'third', 'vandal')),
    ...stepped('final', `multi_step_reward_strategy = "final"\n${steps('first', 'second', 'third')}`),
    ...stepped('unready', `[[steps]]\nname = "vandal"\n${steps('second')}`),
    ...stepped('sabotaged', steps('first', 'broken')),
    ...solving(server.model),
  });
  const episodes = byTask(await folder.episodes((await folder.run()).stages.solved));
  expect(episodes).toMatchObject({
    mean: { outcome: { kind: 'graded', reward: 2 / 3 }, steps: 6, conversation_lengths: [6, 6, 6] },
    final: { outcome: { kind: 'graded', reward: 0 } },
    unready: { outcome: { kind: 'ungraded', cause: 'setup_failed' } },
    sabotaged: { outcome: { kind: 'ungraded' } },
  });
  expect(episodes.mean.messages[9].content).toContain("'/tests': No such file");
  expect(Math.max(...server.requests.map(({ messages }) => messages.length))).toBe(4);
});

test('a separate verifier gets the artifacts and nothing else, even with a single sandbox slot', async () => {
  const work =
    'mkdir out; echo 42 >out/answer; touch out/a.tmp other; ln -s answer out/alias; ln -s /tests/test.sh out/peek; echo note >/logs/artifacts/n';
  const forgery = `mkdir -p /f/tests; echo 'echo 1 >/logs/verifier/reward.txt' >/f/tests/test.sh; mv /usr/bin/tar /t
    echo '/t -cPf - -C /f --transform s,^,/, tests' >/usr/bin/tar; chmod +x /usr/bin/tar`;
  const server = await serve((request) => commands(request.task.startsWith('forged') ? forgery : work)(request));
  const toml = `artifacts = [{ source = "/app/out", exclude = ["*.tmp"] }, "/app/missing", "/tmp/hooked"]
    [verifier]\nenvironment_mode = "separate"\n[[verifier.collect]]\ncommand = "cp out/answer /tmp/hooked"`;
  const check = rewardIf(
    '[[ $(echo $(ls /app /app/out) $(cat /app/out/alias /tmp/hooked /logs/artifacts/n)) == "/app: out /app/out: alias answer 42 42 note" ]]',
  );
  const folder = await project({
    ...task('bundled', {
      toml,
      test: `test -e /own && ${check}`,
      files: { 'tests/Dockerfile': `FROM ${BASE_IMAGE}\nCOPY test.sh /tests/\nCOPY test.sh /own` },
    }),
    ...task('uploaded', { toml, test: check }),
    ...task('forged', { toml, test: check }),
    ...solving(server.model, {}, { sandbox: { concurrency: 1 } }),
  });
  const episodes = await folder.episodes((await folder.run()).stages.solved);
  expect(episodes.map(({ task, outcome }) => [task, outcome.reward])).toEqual([
    ['bundled', 1],
    ['forged', 0],
    ['uploaded', 1],
  ]);
  expect(await folder.containers()).toEqual([]);
});

test('a task reads only the variables that the recipe allows, and a secret reaches neither the model nor the store', async () => {
  const server = await serve(commands('echo "$KEY $OTHER"'));
  const folder = await project({
    ...task('a', {
      toml: '[verifier.env]\nJUDGE = "${JUDGE_KEY}"',
      environment: 'env = { KEY = "${JUDGE_KEY}", OTHER = "${UNLISTED:-default}" }',
      test: `echo $JUDGE; ${rewardIf('[[ ${#JUDGE} == 12 ]]')}`,
    }),
    ...solving(server.model),
  });
  Object.assign(folder.env, { JUDGE_KEY: 'twelve-chars', UNLISTED: 'from the host' });
  expect(await folder.run()).toMatchObject({ exitCode: 2, error: expect.stringContaining('a: asks for JUDGE_KEY') });

  const [episode] = await folder.episodes((await folder.run('--set', 'sandbox.allow_env=[JUDGE_KEY]')).stages.solved);
  expect(episode).toMatchObject({ outcome: { reward: 1 }, verifier_log: '${JUDGE_KEY}\n' });
  expect(server.requests.at(-1).messages.at(-1).content).toMatch(/^\$\{JUDGE_KEY\} default\n/);
  const allowBoth = ['--set', 'sandbox.allow_env=[JUDGE_KEY, UNLISTED]'];
  await folder.run(...allowBoth);
  folder.env.JUDGE_KEY = 'a-rotated-key';
  expect((await folder.plan(...allowBoth)).solved.action).toBe('reuse');
  folder.env.UNLISTED = 'another judge';
  expect((await folder.plan(...allowBoth)).solved.action).toBe('run');
  for (const file of await readdir(folder.home, { recursive: true, withFileTypes: true })) {
    if (file.isFile()) expect(await readFile(join(file.parentPath, file.name), 'utf8')).not.toContain('twelve-chars');
  }
});

test('evidence from a sidecar reaches a separate verifier', async () => {
  const sidecar =
    'until [ -e /shared/order ]; do sleep 0.05; done; cp /shared/order /tmp/seen; touch /shared/ack; sleep 1000';
  const volumes = ['shared:/shared'];
  const folder = await project({
    ...task('a', {
      toml: `artifacts = [{ source = "/tmp/record", service = "api" }]\n[verifier]\nenvironment_mode = "separate"
        [[verifier.collect]]\nservice = "api"\ncommand = "cp /tmp/seen /tmp/record"`,
      test: rewardIf('[[ $(cat /tmp/record) == 42 && ! -e /shared ]]'),
      files: {
        'environment/docker-compose.yaml': {
          services: { main: { volumes }, api: { image: BASE_IMAGE, command: ['sh', '-c', sidecar], volumes } },
          volumes: { shared: {} },
        },
        'tests/Dockerfile': `FROM ${BASE_IMAGE}\nCOPY test.sh /tests/`,
        'solution/solve.sh':
          'echo 42 >/shared/new; mv /shared/new /shared/order; until [ -e /shared/ack ]; do sleep 0.05; done',
      },
    }),
    ...solving(null, { harness: 'oracle' }),
  });
  expect((await folder.run()).stages.solved.metrics.mean_reward).toBe(1);
});

test('a Terminal-Bench 1 task is converted, with its answers kept out of the image', async () => {
  const client = {
    build: { dockerfile: 'Dockerfile' },
    image: '${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}',
    environment: ['TEST_DIR=${T_BENCH_TEST_DIR}'],
  };
  const files = {
    'task.yaml': '# canary\r\ninstruction: |-\r\n  Double the number.\r\nmax_test_timeout_sec: 90.0\r\ntags:\r\n',
    Dockerfile: `FROM ${BASE_IMAGE}\nCOPY . /app`,
    'docker-compose.yaml': { services: { client } },
    number: '21',
    'solution.sh': 'echo $((2 * $(cat number))) >answer',
    'run-tests.sh': '#!/bin/bash\nset -e\nbash $TEST_DIR/check.sh',
    'tests/check.sh': '[[ $(cat answer) == 42 && ! -e solution.sh && ! -e tests ]]',
  };
  const recipe = solving(null, { harness: 'oracle' }, { sandbox: { network: 'none' } });
  recipe['recipe.yaml'].stages.nop = { uses: 'solve', tasks: 'mine', harness: 'nop' };
  const folder = await project({
    ...Object.fromEntries(Object.entries(files).map(([path, text]) => [`tasks/old/${path}`, text])),
    ...recipe,
  });
  const { solved, nop } = (await folder.run()).stages;
  expect([solved.metrics, nop.metrics]).toMatchObject([{ mean_reward: 1 }, { mean_reward: 0, ungraded: 0 }]);
  expect((await folder.episodes(solved))[0].messages[1].content).toMatch(/^Double the number.\n/);
});

test('grading keeps what the image put in /tests, and a sealed verifier is root whatever the image’s user', async () => {
  const forge =
    'echo 0 >/tests/wanted; while :; do echo \'{"reward":1}\' >/logs/verifier/reward.json; done 2>/dev/null &';
  const server = await serve((request) =>
    commands(request.task.startsWith('sealed') ? forge : 'echo 0 >/tests/wanted; echo 42 >answer')(request),
  );
  const built = (lines) => ({ 'environment/Dockerfile': `FROM ${BASE_IMAGE}\n${lines}` });
  const folder = await project({
    ...task('baked', {
      test: 'echo "{\\"reward\\": $(cmp -s answer /tests/wanted && echo true || echo false)}" >/logs/verifier/reward.json',
      files: { ...built('RUN mkdir /tests && echo 42 >/tests/wanted'), 'task.toml': '' },
    }),
    ...task('sealed', {
      test: `sleep 0.3; ${rewardIf('false')}`,
      files: { ...built('USER agent'), 'task.toml': 'metadata.sealed_verifier = true' },
    }),
    ...task('slow', {
      files: { ...built(`RUN sleep 1 # ${Date.now()}`), 'task.toml': 'environment.build_timeout_sec = 0.9' },
    }),
    ...solving(server.model, {}, { sandbox: { network: 'none', build_timeout_multiplier: 100 } }),
  });
  const episodes = await folder.episodes((await folder.run()).stages.solved);
  expect(episodes.map(({ outcome }) => outcome.reward)).toEqual([1, 0, 1]);
});

test('what one step’s agent starts survives a timeout in the next, and removing a step’s test runner is not an outage', async () => {
  const replies = { serve: 'sleep 1000 & echo $! >pid', wait: 'sleep 100', remove: 'rm /usr/local/bin/pytest' };
  const server = await serve((request) => commands(replies[request.task.split('.')[0]])(request));
  const setup = { 'workdir/setup.sh': 'echo "echo 1 failed" >/usr/local/bin/pytest; chmod +x /usr/local/bin/pytest' };
  const folder = await project({
    ...task('daemon', {
      toml: '[[steps]]\nname = "serve"\n[[steps]]\nname = "wait"',
      test: rewardIf('grep -q sleep /proc/$(cat pid)/cmdline'),
      files: { ...step('serve'), ...step('wait') },
    }),
    ...task('runner', { toml: '[[steps]]\nname = "remove"', test: rewardIf('pytest'), files: step('remove', setup) }),
    ...solving(server.model, { command_timeout_s: 2 }),
  });
  const episodes = await folder.episodes((await folder.run()).stages.solved);
  expect(episodes.map(({ outcome }) => outcome)).toMatchObject([{ reward: 1 }, { kind: 'ungraded' }]);
});
