import { resolve } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { neverStarted, verdictOf } from '../engine/agent/verdict.ts';
import { exists } from '../engine/store/store.ts';
import { project, readJson } from './support/project.ts';
import { scoredProject } from './support/scored.ts';

const report = async (folder, ...args) => JSON.parse((await folder.tmax('report', ...args, '--json')).stdout);
const near = (value) => expect.closeTo(value, 4);

test('evaluate gives each suite its own solver, pairs the models, counts the cost, and exports', async () => {
  const { folder, server, scores } = await scoredProject();
  const { metrics, dir } = scores;
  expect(metrics.poor.tool).toMatchObject({
    passes: 1,
    standard_error: near(1 / 3),
    causes: { no_reward: 1 },
    usage: { prompt_tokens: 60, completion_tokens: 12 },
    cost_usd: near(0.12),
  });
  expect(metrics.good.tool.against).toMatchObject({
    baseline: 'poor',
    difference: near(1 / 3),
    interval_95: [near((1 - 4.30265) / 3), near((1 + 4.30265) / 3)],
  });
  expect(metrics.good.tags).toMatchObject({ mean_reward: 1, stops: { cost_limit: 1 }, cost_usd: near(0.06) });
  const sent = server.requests.map(({ tools, temperature, top_p, messages }) =>
    [Boolean(tools), temperature, top_p, messages[0].content === 'Call the tool.'].join(),
  );
  expect(new Set(sent)).toEqual(new Set(['true,0.3,1,true', 'false,0.3,0.5,false']));

  expect(await report(folder, dir, '--export', 'job')).toEqual(metrics);
  const { trained_on: _, against, ...good } = metrics.good.tool;
  expect((await report(folder, 'job')).good.tool).toMatchObject({ ...good, cost_usd: near(good.cost_usd) });
  const paired = await report(folder, 'job', '--against', dir, '--model', 'good,poor', '--suite', 'tool', '--tasks');
  expect(paired).toMatchObject({ against, by_task: { easy: { difference: 0 }, hard: { difference: 1 } } });
  const trial = paired.without_verdict[0].dir;
  expect((await readJson(folder.root, trial, 'agent/trajectory.json')).steps[2]).toMatchObject({
    step_id: 3,
    source: 'agent',
    reasoning_content: 'Hmm.',
    tool_calls: [{ arguments: {}, extra: { raw_arguments: '[1' } }, { arguments: { command: 'echo 42 >/app/answer' } }],
    observation: { results: [{ source_call_id: 'broken' }, { source_call_id: 'call' }] },
  });
  expect(await folder.tmax('report', dir, '--export', 'job')).toMatchObject({ exitCode: 2 });
  expect((await folder.tmax('report', dir, '--against', 'job')).stderr).toMatch(/choose one with --model and --suite/);

  // Only the episode under a cost limit depends on the price.
  server.requests.length = 0;
  const repriced = (await folder.run('--set', 'models.poor.price.input_per_million=4000')).stages.scores.metrics.poor;
  expect([repriced.tool.cost_usd, repriced.tags.cost_usd]).toEqual([near(0.3), near(0.05)]);
  expect(server.requests.map(({ top_p }) => top_p)).toEqual([0.5]);
});

test('a Harbor trial is ungraded without a verdict, and an unfinished job is incomplete', async () => {
  const trial = (name, reward, more = {}, files = {}) => ({
    [`job/${name}/result.json`]: JSON.stringify({
      task_name: name,
      agent_info: { name: 'agent' },
      verifier_result: reward === null ? null : { rewards: { score: reward } },
      ...more,
    }),
    ...Object.fromEntries(Object.entries(files).map(([path, text]) => [`job/${name}/${path}`, text])),
  });
  const failure = (exception_type, more) => ({
    exception_info: { exception_type, exception_message: '\x1b[2J', ...more },
  });
  const noRunner = '/tests/test.sh: line 2: uvx: command not found\n';
  const folder = await project({
    'job/result.json': '{"n_total_trials": 7}',
    'job/running/config.json': '{}',
    ...trial('late', 1, failure('AgentTimeoutError'), { 'verifier/test-stdout.txt': noRunner }),
    ...trial('wrong', 0, {}, { 'verifier/test-stdout.txt': '1 failed' }),
    ...trial('constructor', null),
    ...trial('voided', 1, failure('ApiRateLimitError', { policy: { has_valid_reward: false } })),
    ...trial('stepped', null, { step_results: [{ step_name: 'a', ...failure('VerifierTimeoutError') }] }),
    ...trial('silent', 0, { step_results: [{ step_name: 'a' }] }, { 'steps/a/verifier/test-stdout.txt': noRunner }),
    'torn/a/result.json': '{"task_',
  });
  const metrics = await report(folder, 'job');
  expect(metrics).toMatchObject({ tasks: 6, episodes: 6, mean_reward: 1 / 6, ungraded: 4, lost: 0 });
  expect(metrics.causes).toEqual({ no_reward: 1, api_rate_limit: 1, verifier_timeout: 1, verifier_not_started: 1 });
  const { stdout, stderr, exitCode } = await folder.tmax('report', 'job');
  expect([exitCode, stderr]).toEqual([1, '1 of 7 trials have no result.']);
  expect(stdout).toContain(noRunner.trim());
  expect(stdout).not.toContain('\x1b');
  expect(await folder.tmax('report', 'torn')).toMatchObject({ exitCode: 2, stderr: expect.stringMatching(/not JSON/) });
});

test.each([
  [true, '/tests/test.sh: line 9: uvx: command not found', 'Sort the file.'],
  [true, '/usr/bin/python3: No module named pytest', 'Sort the file.'],
  [true, '  × Failed to download `pytest==8.0`', 'Sort the file.'],
  [true, 'bash: line 2: /tests/test.sh: cannot execute: required file not found', 'Install uv.'],
  [true, 'bash: /tests/test.sh: /bin/zsh: bad interpreter: No such file or directory', ''],
  [true, 'curl: (6) Could not resolve host\n/tests/test.sh: line 9: uvx: command not found', 'Install nginx.'],
  [false, '/tests/test.sh: line 2: uv: command not found', 'Put uv on the PATH.'],
  [false, '/app/env/bin/python: No module named pytest', 'Install the test tools in /app/env.'],
  [false, '  × Failed to download `left-pad==1.0`', 'Repair the dependencies.'],
  [false, '/tests/test.sh: line 2: jq: command not found', ''],
  [false, '/tests/test.sh: line 2: /app/main: cannot execute binary file: Exec format error', ''],
  [false, '/tests/test.sh: /app/run.sh: /bin/zsh: bad interpreter: No such file or directory', ''],
  [false, '/tests/test.sh: line 9: uvx: command not found\n2 failed in 0.1s', ''],
])('whether the tests never started is %s for %j after %j', (expected, log, instruction) => {
  expect(neverStarted(log, instruction)).toBe(expected ? log.split('\n').at(-1).trim() : undefined);
});

test.each([
  ['verifier_not_started', 'error: Failed to fetch: `https://example.com/simple/pytest/`', '0', ''],
  ['verifier_not_started', 'Reading package lists...\nE: Unable to locate package curl\n', '', ''],
  ['verifier_not_started', 'ERROR: No matching distribution found for numpy', '', ''],
  ['verifier_not_started', 'curl: (6) Could not resolve host: example.com', '', 'Install nginx.'],
  ['no_reward', 'curl: (6) Could not resolve host: shop.example.com', '', 'Serve shop.example.com.'],
  ['no_reward', 'curl: (7) Failed to connect to localhost port 80', '', ''],
  ['no_reward', 'curl: (7) Failed to connect to 127.0.0.1 port 80', '', ''],
  ['no_reward', 'E: Unable to locate package mine', '', 'Set up a local apt repository.'],
  ['no_reward', 'E: Unable to locate package curl\nThe answer is wrong.', '', ''],
  [undefined, 'E: Unable to locate package curl', '0', ''],
])('the cause is %s for the log %j, the reward %j and the instruction %j', (cause, log, reward_txt, instruction) => {
  expect(verdictOf({ log, reward_txt, reward_json: '' }, instruction).cause).toBe(cause);
});

const PUBLISHED = resolve('../shared/data/published-tb2-jobs.tar.xz');

test("the published jobs give Harbor's own scores, and show their silent zeros", async ({ skip }) => {
  skip(!(await exists(PUBLISHED)), `${PUBLISHED} is not there`);
  const folder = await project();
  await execa('tar', ['-xf', PUBLISHED], { cwd: folder.root });
  // Passes, trials with no reward, zeros with no uv, and zeros in which uv could not download the tests' packages.
  const expected = {
    'Qwen3.5-2B': [10, 2, 43, 0],
    'Qwen3.5-9B': [94, 1, 28, 2],
    'tmax-2b': [13, 12, 8, 0],
    'tmax-9b': [121, 7, 33, 0],
  };
  for (const [job, counts] of Object.entries(expected)) {
    const { passes, ungraded, causes, mean_reward, pass_at_k, without_verdict } = await report(folder, job);
    const showing = (text) => without_verdict.filter(({ detail }) => detail.includes(text)).length;
    const rewardless = ungraded - causes.verifier_not_started;
    expect([passes, rewardless, showing('uvx: command not found'), showing('Failed to download')]).toEqual(counts);
    const [harbor] = Object.values((await readJson(folder.root, job, 'result.json')).stats.evals);
    expect([mean_reward, pass_at_k[4]]).toEqual([near(harbor.metrics[0].mean), near(harbor.pass_at_k[4])]);
  }
});
