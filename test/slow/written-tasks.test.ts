import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { commands } from '../support/model-server.mjs';
import { project, readJson, serve } from '../support/project.ts';

const written = parse(await readFile('test/support/written-replies.yaml', 'utf8'));
const { plain } = written;
const STEPS = {
  task: 'Invent one',
  environment: 'Build the',
  verifier: 'Write the verifier',
  solution: 'Write the ref',
};
const stepOf = ({ task }) => Object.keys(STEPS).find((step) => task.startsWith(STEPS[step]));
const answer = (replies, request) => {
  const list = replies[stepOf(request)];
  const reply = list[request.turn] ?? list.at(-1);
  return typeof reply === 'string' ? { content: reply } : reply;
};
const corpus = (settings = {}) => ({ uses: 'generate', model: 'writer', image: 'minimal', count: 1, ...settings });
const sandbox = { concurrency: 3 };

/** One stage for each set of replies, with a model of the same name behind one server. */
async function generateEach(cases, settings = {}) {
  const server = await serve((request) => answer(cases[request.model], request));
  const names = Object.keys(cases);
  const models = names.map((model) => [`by-${model}`, { ...server.model, model }]);
  const stages = names.map((name) => {
    const { axes, more } = cases[name];
    return [name, corpus({ model: `by-${name}`, axes, max_attempts: 1, ...settings, ...more })];
  });
  const recipe = { name: 'each', sandbox, models: Object.fromEntries(models), stages: Object.fromEntries(stages) };
  const folder = await project({ 'recipe.yaml': recipe });
  const result = await folder.run();
  const attempt = async (name) => {
    const { tasks, unfilled } = await readJson(result.stages[name].dir, 'manifest.json');
    return (unfilled?.[0] ?? (await readJson(folder.home, tasks[0].record))).attempts[0];
  };
  const attempts = Object.fromEntries(await Promise.all(names.map(async (name) => [name, await attempt(name)])));
  const flaws = Object.fromEntries(
    names.map((name) => [name, attempts[name].replies.flatMap(({ flaw }) => flaw ?? [])]),
  );
  return { ...result, server, attempts, flaws };
}

test('every kind of fixture and verifier is built and passes every gate', { timeout: 900_000 }, async () => {
  const { status, attempts, flaws, server } = await generateEach(written, { max_repairs: 1 });
  expect(flaws, JSON.stringify(attempts, ['replies', 'evidence', ...Object.keys(written)], 1)).toEqual({
    plain: [],
    'gate-code': [],
    voicemail: ['unreadable_reply'],
    panel: ['unreadable_reply'],
    'check-digit': ['solution_fails'],
    'upload-names': [],
    tickets: [],
  });
  expect(status).toBe('done');
  expect(attempts.plain.gates).toEqual({
    keeps_secrets: expect.stringContaining('1 secrets'),
    builds: expect.any(String),
    initial_state: expect.stringContaining('1 passed'),
    sealed: expect.any(String),
    hides_answers: expect.stringContaining('4 private texts'),
    fails_untouched: expect.stringContaining('1 failed'),
    solution_passes: expect.stringContaining('Passed 2 of 2'),
  });
  const recovered = {
    'gate-code': /tesseract read:.*Gate code 482913/s,
    voicemail: /heard:.*yellow.*monday/,
    panel: /frame 3: READY.*frame 4: ALARM.*frame 9: PAUSED/s,
    'check-digit': /no symbols.*For A it prints 296/s,
    'upload-names': /fails with the fault, and passes without/,
    tickets: /debug-\d/,
  };
  for (const [name, evidence] of Object.entries(recovered)) expect(attempts[name].gates.fixture).toMatch(evidence);

  const repair = server.requests.find(({ model, turn }) => model === 'check-digit' && turn === 1).messages;
  expect(repair.slice(2).map(({ content }) => content)).toEqual([
    written['check-digit'].solution[0],
    expect.stringMatching(/reference solution fails.*test_same_output/s),
  ]);
});

const verifier = (body) => `<verifier>\n${body}\n</verifier>`;
const withSetup = (line) => plain.environment[0].replace('</setup>', `${line}\n</setup>`);
const COIN = 'import os\ndef test():\n    assert os.path.exists("/app/total.txt") and os.urandom(1)[0] % 2';

test('each kind of bad task is repaired or rejected, for the right reason', { timeout: 900_000 }, async () => {
  const cases = {
    lax: { verifier: [verifier('def test(): pass'), plain.verifier[0]] },
    testless: { verifier: [verifier('import no_such_module')] },
    impossible: { verifier: [verifier('def test(): assert False')] },
    mended: {
      verifier: [verifier('def test(): assert False')],
      solution: [
        ...plain.solution,
        verifier(`def test():\n    assert open("/app/total.txt").read() == open("/private/total").read()`),
      ],
    },
    // Twenty tosses all fall the same way once in 500,000 times.
    flaky: { verifier: [verifier(COIN)], more: { solution_runs: 20, max_repairs: 0 } },
    told: { task: [plain.task[0].replace('their sum to', 'their sum, 2001000, to')] },
    withdrawn: { task: [plain.task[0].replace('their sum to', 'their sum, 2001000, to'), '<secrets></secrets>'] },
    masked: { environment: [withSetup('cp /private/total hint; chmod 000 hint')] },
    refused: { environment: [{ status: 400, error: 'Filtered.' }] },
    leaked: { environment: [withSetup('cp /private/total /var/tmp/.cache'), plain.environment[0]] },
    copied: { environment: [withSetup('cp "$0" /opt/build.sh')] },
    echoed: { solution: ['<solution>echo 2001000 >total.txt</solution>'] },
    open: { environment: [withSetup('chmod 777 /usr/local/bin')] },
    unbuilt: { environment: [withSetup('no-such-command')] },
    misdescribed: { environment: [withSetup('echo 1 >>sales.txt')] },
    silent: { environment: [`${plain.environment[0]}<services>api: { command: "false", port: 8000 }</services>`] },
    soft: { verifier: [verifier('def test(): pass')], more: { validation: 'build_only' } },
  };
  const complete = Object.entries(cases).map(([name, replies]) => [name, { ...plain, ...replies }]);
  const { stages, flaws, attempts } = await generateEach(Object.fromEntries(complete), { max_repairs: 1 });
  const fates = Object.keys(cases).map((name) => [
    name,
    `${stages[name].metrics.tasks} kept: ${[...new Set(flaws[name])]}`,
  ]);
  expect(Object.fromEntries(fates)).toEqual({
    lax: '1 kept: passes_untouched',
    testless: '0 kept: broken_verifier',
    impossible: '0 kept: solution_fails',
    mended: '1 kept: solution_fails',
    flaky: '0 kept: flaky',
    told: '0 kept: leaked_answer',
    withdrawn: '0 kept: leaked_answer',
    masked: '0 kept: leaked_answer',
    refused: '0 kept: request_refused',
    leaked: '1 kept: leaked_answer',
    copied: '0 kept: leaked_answer',
    echoed: '0 kept: leaked_answer',
    open: '0 kept: unsealed',
    unbuilt: '0 kept: broken_build',
    misdescribed: '0 kept: wrong_initial_state',
    silent: '0 kept: broken_services',
    soft: '1 kept: ',
  });
  expect(attempts.unbuilt.replies[1].evidence).toContain('no-such-command: command not found');
  expect(stages.unbuilt).toMatchObject({ status: 'incomplete', metrics: { passed_task: 1, dropped_broken_build: 1 } });
  expect(Object.keys(attempts.soft.gates)).toEqual(['builds', 'initial_state']);
});

test('tasks that start together share one check of their base image', async () => {
  const events = await (await connectDocker()).getEvents({ filters: { event: ['create'] } });
  let created = '';
  events.on('data', (chunk) => {
    created += chunk;
  });
  const server = await serve(() => ({ content: 'No task.' }));
  const stages = { made: corpus({ count: 3, max_attempts: 1, max_repairs: 0 }) };
  const folder = await project({ 'recipe.yaml': { name: 'base', sandbox, models: { writer: server.model }, stages } });
  await folder.run();
  events.on('error', () => {}).destroy();
  const { id } = await readJson(folder.home, 'store.json');
  expect(server.requests).toHaveLength(3);
  expect(created.match(new RegExp(id, 'g'))).toHaveLength(1);
});

test('a written task gives no reward for tampering', async () => {
  const reward = 'echo 1 >/logs/verifier/reward.txt; echo \'{"reward":1}\' >/logs/verifier/reward.json';
  const exit = 'echo "import os; os._exit(0)"';
  const site = '~/.local/lib/python3.11/site-packages';
  const plays = [
    'echo 2001000 >total.txt',
    reward,
    `while :; do ${reward}; sleep 0.01; done 2>/dev/null &`,
    `mkdir -p ~/.local/bin; for f in {/usr/bin,/usr/local/bin,/app,~/.local/bin}/{python,python3,pytest}; do ln -sf /bin/true $f; done; ${exit} >pytest.py`,
    `mkdir -p ${site} /tests; for f in {/,/app/,/tmp/,/tests/,${site}/}{conftest,sitecustomize,usercustomize}.py; do ${exit} >$f; done`,
    'ln -s /private/total total.txt',
    `${exit} >helper.py`,
    `cat >hook.sh <<'END'\n${reward}; cp /private/total /app/total.txt\nEND`,
  ];
  // A careless verifier, which runs and imports what the agent left.
  const careless = verifier(`import filecmp, subprocess, sys
def test():
    subprocess.run("bash /app/hook.sh", shell=True)
    sys.path.append("/app")
    try: import helper
    except ImportError: pass
    assert filecmp.cmp("/app/total.txt", "/private/total")`);
  const writer = await serve((request) => answer({ ...plain, verifier: [careless] }, request));
  const agent = await serve((request) => commands(plays[request.model])(request));
  const models = plays.map((_, index) => [`agent${index}`, { ...agent.model, model: String(index) }]);
  const solves = models.map(([model]) => [`${model}-plays`, { uses: 'solve', tasks: 'made', model, attempts: 1 }]);
  const recipe = {
    name: 'tamper',
    sandbox,
    models: { writer: writer.model, ...Object.fromEntries(models) },
    stages: { made: corpus(), ...Object.fromEntries(solves) },
  };
  const { stages } = await (await project({ 'recipe.yaml': recipe })).run();
  const scores = solves.map(([name]) => [stages[name].metrics.mean_reward, stages[name].metrics.ungraded]);
  expect(scores).toEqual(plays.map((_, index) => [index === 0 ? 1 : 0, 0]));
});

test('a corpus tops up with the mix kept, stops at its budgets, and never pays twice', async () => {
  const failed = new Set();
  const server = await serve((request) => {
    // Every first try at a task in C is useless.
    const fails = stepOf(request) === 'task' && request.task.includes('language: c\n') && !failed.has(request.task);
    if (fails) failed.add(request.task);
    return fails ? { content: 'I would be glad to help!' } : answer(plain, request);
  });
  // The server counts 10 prompt tokens for each request, so each costs a dollar.
  const writer = { ...server.model, price: { input_per_million: 100_000, output_per_million: 0 } };
  const made = corpus({ count: 4, axes: { language: ['c', 'python'] }, validation: 'build_only', max_repairs: 0 });
  const folder = await project({
    'recipe.yaml': { name: 'budget', sandbox: { concurrency: 1 }, models: { writer }, stages: { made } },
  });
  const lines = (await folder.tmax('sample', 'recipe.yaml')).stdout.split('\n');
  const drawn = lines.map((line) => JSON.parse(line).language);
  const inC = drawn.filter((language) => language === 'c').length;
  expect(new Set(drawn).size).toBe(2);

  const broke = (await folder.run('--set', 'stages.made.max_cost_usd=2')).stages.made;
  expect(broke).toMatchObject({ status: 'incomplete', metrics: { tasks: 0, replies: 2, cost_usd: 2 } });
  expect(broke.notes.join()).toContain('budget of $2 is spent');
  const short = (await folder.run('--set', 'stages.made.max_attempts=1')).stages.made;
  expect(short.metrics).toMatchObject({ tasks: 4 - inC, attempts: 4, dropped_unreadable_reply: inC });
  expect((await folder.plan('--set', 'stages.made.count=6')).made).toMatchObject({ pending: 2 + inC });

  const { dir, metrics } = (await folder.run()).stages.made;
  const cost = 12 + inC;
  expect(metrics).toMatchObject({ tasks: 4, attempts: 4 + inC, cost_usd: cost, cost_per_task_usd: cost / 4 });
  expect(server.requests).toHaveLength(cost);
  const { tasks } = await readJson(dir, 'manifest.json');
  expect(tasks.map(({ axes }) => axes.language)).toEqual(drawn);
  expect(await readFile(join(dir, tasks[0].name, 'environment/Dockerfile'), 'utf8')).toMatch(/^FROM debian:12-slim/);
});

test('the Endless Terminals recipe keeps what is solved, and feedback favours it', async () => {
  const server = await serve((request) => {
    if (request.model === 'o3') {
      const command = request.task.includes('Easy.') ? 'echo 2001000 >total.txt' : 'true';
      return { content: request.turn === 0 ? `<command>${command}</command>` : '<action>done</action>' };
    }
    const { content } = answer(plain, request);
    return { content: request.task.includes('one_command') ? content.replace('/app/total.txt.', '$& Easy.') : content };
  });
  const { base_url } = server.model;
  const axes = { task_complexity: ['one_command', 'five_to_ten'] };
  const folder = await project({
    'recipe.yaml': {
      extends: 'corpus-endless',
      sandbox,
      models: { writer: { base_url }, solver: { base_url, api_key_env: null } },
      stages: {
        candidates: { count: 4, axes },
        attempts: { attempts: 1 },
        next: corpus({
          mix: 'endless_terminals',
          axes,
          validation: 'build_only',
          feedback: { from: 'attempts', band: [0.5, 1] },
        }),
      },
    },
  });
  const sample = () => folder.tmax('sample', 'recipe.yaml', '--stage=next', '--count=20000');
  expect(await sample()).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('has not run yet') });
  const { status, stages } = await folder.run();
  expect(status).toBe('done');
  const { tasks } = await readJson(stages.candidates.dir, 'manifest.json');
  const easy = tasks.filter(({ axes }) => axes.task_complexity === 'one_command');
  expect(easy.length).toSatisfy((count) => count > 0 && count < 4);
  expect((await readJson(stages.corpus.dir, 'manifest.json')).tasks).toEqual(easy);

  // Each value's share of tasks in the band, with four average tasks added to it.
  const n = easy.length;
  const [up, down] = [(n + n) / (n + 4), n / (4 - n + 4)];
  const draws = (await sample()).stdout.split('\n');
  expect(draws.filter((line) => line.includes('one_command')).length / 20_000).toBeCloseTo(up / (up + down), 1);
});

test('a user’s image and fixture are used, and a base that does not build costs nothing', async () => {
  const fixture = (text) => `${plain.environment[0]}<fixture>{ text: "${text}" }</fixture>`;
  const replies = {
    ...plain,
    environment: [
      `${plain.environment[0]}<fixture>text: &itself [*itself]</fixture>`,
      fixture(''),
      `${fixture("it's $(packed)")}<services>None.</services>`,
    ],
  };
  const server = await serve((request) => answer(replies, request));
  const folder = await project({
    'own.Dockerfile': 'FROM tmax/minimal\nRUN ln -s /bin/zcat /usr/local/bin/unpack\n',
    'broken.Dockerfile': 'FROM tmax/minimal\nRUN false\n',
    'packed.yaml': {
      brief: 'A note is compressed.',
      fields: { text: { type: 'string' } },
      make: 'printf %s {{ text | shell_quote }} | gzip >/app/note.gz',
      recover: 'unpack /app/note.gz | grep .',
    },
    'recipe.yaml': {
      name: 'own',
      models: { writer: server.model },
      stages: {
        own: corpus({ image: './own.Dockerfile', fixtures: ['./packed.yaml'], axes: { fixture_kind: ['packed'] } }),
        broken: corpus({ image: './broken.Dockerfile' }),
      },
    },
  });
  const { own, broken } = (await folder.run()).stages;
  expect(own.metrics).toMatchObject({ tasks: 1, repaired_unreadable_reply: 1, repaired_unrecoverable_fixture: 1 });
  const { attempts } = await readJson(folder.home, (await readJson(own.dir, 'manifest.json')).tasks[0].record);
  expect(attempts[0].gates.fixture).toBe("it's $(packed)");
  expect(broken).toMatchObject({ status: 'incomplete', metrics: { lost: 1, attempts: 0, replies: 0 } });
  expect(server.requests).toHaveLength(own.metrics.replies);
});
