import { randomBytes } from 'node:crypto';
import { chmod, mkdir, readdir, readFile, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { parquetReadObjects } from 'hyparquet';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { PortableRecipe } from '../engine/publishing/portable.ts';
import { staysInside } from '../engine/publishing/tasks.ts';
import { withoutTruth } from '../engine/publishing/truth.ts';
import { textFile } from '../engine/tasks/files.ts';
import { tarGz } from './support/archives.ts';
import { HUB_TOKEN, hubServer } from './support/hub-server.ts';
import { commands } from './support/model-server.mjs';
import { project, readJson, serve, task, tinyModel } from './support/project.ts';

const tasksOf = async ({ dir }) => (await readJson(dir, 'manifest.json')).tasks;
const rowsOf = (bytes) => parquetReadObjects({ file: new Uint8Array(bytes).buffer });
const recipe = (stages, models = {}) => ({ 'recipe.yaml': { name: 'release', models, stages } });
const TABLE = 'data/train-00000-of-00001.parquet';
const MARKUP = '| <img src=x onerror=alert(1)> [a](javascript:b) `c` *d* www.e.org\n# f';

test('published tasks are imported as they were, after an upload that is cut off halfway', async () => {
  const hub = await hubServer();
  hub.put('datasets/lab/open', { 'notes.txt': 'mine', 'data/train-00001-of-00002.parquet': 'stale' });
  const from = { uses: 'publish', tasks: 'mine' };
  const stages = {
    mine: { uses: 'import', from: './tasks' },
    whole: { ...from, repo: 'lab/whole', include_truth: true, license: 'mit' },
    open: { ...from, repo: 'lab/open', private: false },
    refused: { ...from, repo: 'lab/also-open' },
    linked: { ...from, folder: './linked' },
    tame: { uses: 'import', from: './tasks', exclude: ['c'] },
    local: { uses: 'publish', tasks: 'tame', folder: './out', include_truth: true },
  };
  hub.put('datasets/lab/also-open', {});
  const folder = await project({
    ...task('a', {
      toml: `[task]\nname = "zed/a"\n[metadata]\ndomain = ${JSON.stringify(MARKUP)}\nskills = ["x", "y"]`,
      files: {
        'tests/truth.md': 'THE-TRUTH',
        [`tests/${'long é '.repeat(30)}`]: randomBytes(100_000),
        'tests/run': 'cat /app/ground_truth.md',
      },
    }),
    ...task('b', { toml: '[metadata]\ndomain = "security"' }),
    ...task('c'),
    ...recipe(stages),
  });
  await symlink('/etc/passwd', join(folder.root, 'tasks/c/tests/link'));
  const inTask = (path) => join(folder.root, 'tasks/a/tests', path);
  await Promise.all([
    symlink('../instruction.md', inTask('link')),
    mkdir(inTask('empty')),
    chmod(inTask('run'), 0o755),
  ]);
  Object.assign(folder.env, hub.env(folder));
  const cut = new Set();
  hub.intercept = (request) => {
    if (!request.url.endsWith('/00004') || cut.has(request.url)) return false;
    cut.add(request.url);
    return request.once('data', () => request.socket.destroy());
  };

  const { stages: ended } = await folder.run();
  expect(cut.size).toBe(2);
  expect(ended.refused.error).toContain('is public, and its visibility is never changed');
  expect(ended.linked.error).toContain('c: tests/link is a link to /etc/passwd');
  expect(ended.whole.metrics).toMatchObject({
    private: true,
    commit: hub.repos.get('datasets/lab/whole').commits[1].sha,
  });
  expect([...hub.repos].map(([id, repo]) => [id, repo.private, repo.commits.length]).sort()).toEqual([
    ['datasets/lab/also-open', false, 2],
    ['datasets/lab/open', false, 3],
    ['datasets/lab/whole', true, 2],
  ]);
  expect(hub.transfers).toEqual(['basic', 'multipart']);
  const [whole, open] = [hub.files('datasets/lab/whole'), hub.files('datasets/lab/open')];
  expect(Object.keys(open).sort()).toEqual([
    '.gitattributes',
    'README.md',
    TABLE,
    'notes.txt',
    'recipe/recipe.yaml',
    'tasks.tar.gz',
  ]);
  expect([whole, open].map((files) => gunzipSync(files['tasks.tar.gz']).includes('THE-TRUTH'))).toEqual([true, false]);
  const mine = await tasksOf(ended.mine);
  expect(await rowsOf(whole[TABLE])).toMatchObject([
    { task: 'zed/a', digest: mine[0].digest, domain: MARKUP, skills: ['x', 'y'] },
    { task: 'b', domain: 'security', instruction: 'b: write 42 to /app/answer.' },
    { task: 'c' },
  ]);
  const row = /^\| domain \| 2 \| (.*) \|$/m.exec(whole['README.md'])[1];
  expect(row).not.toMatch(/[|<>[\]`*:.]|(?<!&)#/);
  expect(row.replace(/&#(\d+);/g, (_, code) => String.fromCodePoint(code))).toContain(MARKUP.replace('\n', ' '));

  // Publishing again changes nothing, and both copies give the tasks back.
  hub.requests.length = 0;
  const back = { hub: { uses: 'import', from: 'lab/whole' }, disk: { uses: 'import', from: './out' } };
  await folder.write(recipe({ mine: stages.mine, whole: stages.whole, ...back }));
  const { stages: again } = await folder.run('--fresh', 'whole');
  expect(again.whole).toMatchObject({ reused: false, metrics: { changed: 0, commit: ended.whole.metrics.commit } });
  expect(hub.requests.filter((request) => !request.startsWith('GET'))).toEqual([]);
  expect([await tasksOf(again.hub), await tasksOf(again.disk)]).toEqual([mine, mine.slice(0, 2)]);
});

test('published episodes have their scores, and a recipe that a stranger can plan', async () => {
  const hub = await hubServer();
  const commit = hub.put('datasets/lab/tasks', { 'tasks.tar.gz': tarGz(task('a')) });
  const server = await serve(commands('echo 42 >/app/answer'));
  const secret = 'a-key-that-must-stay-here';
  const agent = {
    ...server.model,
    model: '/scratch/me/weights',
    api_key_env: 'MINE',
    extra_body: { api_key: 'inline-secret', top_k: 3 },
  };
  const folder = await project({
    ...task('b', { test: 'echo THE-ANSWER; echo 0 >/logs/verifier/reward.txt' }),
    'own/prompts.yaml': `# ${secret}\nsystem: Be brief.`,
    ...recipe(
      {
        theirs: { uses: 'import', from: 'lab/tasks' },
        mine: { uses: 'import', from: './tasks' },
        both: { uses: 'combine', tasks: ['theirs', 'mine'] },
        traces: {
          uses: 'solve',
          tasks: 'both',
          model: 'agent',
          attempts: 1,
          prompts: './own/prompts.yaml',
          sweep: { max_steps: [3] },
        },
        release: { uses: 'publish', episodes: 'traces', folder: './out', include_inputs: true },
      },
      { agent, unused: tinyModel() },
    ),
  });
  Object.assign(folder.env, hub.env(folder), { MINE: secret });
  const { status, stderr } = await folder.run();
  expect(status, stderr).toBe('done');
  const out = join(folder.root, 'out');
  const files = {};
  for (const path of await readdir(out, { recursive: true }))
    if (/\.\w+$/.test(path)) files[path] = await readFile(join(out, path));

  const rows = await rowsOf(files[TABLE]);
  expect(rows).toMatchObject([
    { task: 'a', reward: 1, stop: 'submitted' },
    { task: 'b', reward: 0 },
  ]);
  expect(rows[0].messages[0].content).toBe('Be brief.');
  expect(JSON.parse(rows[0].messages[2].tool_calls[0].function.arguments)).toEqual({ command: 'echo 42 >/app/answer' });
  expect(String(files['README.md'])).toMatch(/\| weights \| .* \| 2 \| 2 \| 0.500 ± 0.500 \| 50.0% \|/);
  const everything = JSON.stringify(rows) + Object.values(files).join();
  for (const hidden of [
    secret,
    'inline-secret',
    HUB_TOKEN,
    'THE-ANSWER',
    folder.root,
    '/scratch',
    '127.0.0.1',
    'unused',
  ])
    expect(everything).not.toContain(hidden);

  hub.put('datasets/lab/tasks', { 'tasks.tar.gz': 'no longer an archive' });
  expect(parse(String(files['recipe/recipe.yaml'])).stages.theirs.commit).toBe(commit);
  const stranger = await project(files);
  Object.assign(stranger.env, hub.env(stranger));
  const plan = async () => JSON.parse((await stranger.tmax('plan', 'recipe/recipe.yaml', '--json')).stdout).stages;
  expect(Object.values(await plan()).map(({ action }) => action)).toEqual(['run', 'run', 'wait', 'wait']);
  stranger.env.TMAX_HOME = folder.home;
  expect((await plan()).theirs.action).toBe('reuse');
});

test('truth is left out unless the task itself reads it', () => {
  const keeps = (path, text, others) =>
    withoutTruth(Object.entries({ [path]: text, ...others }).map((file) => textFile(...file))).some(
      (file) => file.path === path,
    );
  const withTest = (line) => keeps('tests/truth.md', 'See truth.md.', { 'tests/test.sh': line });
  expect(['cat ground_truth.md', 'cat /app/truth.md', 'true'].filter(withTest)).toEqual([]);
  for (const line of ['cat /tests/truth.md', 'open("truth.md")', 'cat ./truth.md', 'cat $TEST_DIR/truth.md'])
    expect(withTest(line), line).toBe(true);

  const withBuild = (line) => keeps('environment/task.json', '{"truth": "42"}', { 'environment/Dockerfile': line });
  const unread = ['RUN touch /home/user/task.json', 'COPY subtask.json /', 'COPY a .\nRUN b', 'COPY a task.json\n'];
  expect(unread.filter(withBuild)).toEqual([]);
  for (const line of ['COPY . /app', 'COPY --chown=a b task.json /app/', 'ADD *.json /', 'COPY ["./task.json", "/"]'])
    expect(withBuild(line), line).toBe(true);
  expect(keeps('environment/task.json', '{"rows": []}', {})).toBe(true);
});

test("a published stage has none of the site's own settings", async () => {
  const kept = { add_bos: true, eos_token: '</s>', file: 'x' };
  const flags = { ...kept, wandb_entity: 'lab', hf_token: 'hf_x', cache: '/weka/me', hosts: ['http://inner'] };
  const open_instruct = { folder: '/weka/me', setup: 'login', secrets: ['PAT'], image_repository: 'inner/a', flags };
  const gpus = { launcher: 'slurm', env: { A: 'b' }, sampler: { replicas: 2, args: ['--api-key=x'] } };
  const settings = { open_instruct, gpus, tracking: { wandb: { project: 'p' } }, axes: { tracking: ['a'] } };
  expect(await new PortableRecipe([]).settings(settings, () => '/')).toEqual({
    open_instruct: { flags: kept },
    gpus: { sampler: { replicas: 2 } },
    axes: { tracking: ['a'] },
  });
});

test('faults in a publication are reported before anything runs', async () => {
  const from = { uses: 'publish', tasks: 'mine' };
  const mine = { uses: 'import', from: './tasks' };
  const folder = await project({
    ...task('a'),
    ...recipe({
      mine,
      over: { ...from, folder: './tasks' },
      nowhere: from,
      two: { ...from, episodes: 'mine', repo: 'a/b' },
    }),
  });
  expect((await folder.run()).error).toMatch(
    /over.folder: .*did not publish.*nowhere.repo: exactly one.*two.episodes: exactly one/s,
  );
  await folder.write(recipe({ mine, one: { ...from, repo: 'a/b' }, other: { ...from, repo: 'a/b' } }));
  expect((await folder.run()).error).toContain('other: would publish over one');
});

test('a link is let into a published folder only if it cannot lead out of its task', () => {
  const targets = ['run', './a/b', '..', '../task.toml', '/etc', '../..', '../../b/tests', 'up/..', './..//../b'];
  expect(targets.filter((target) => staysInside('tests/link', target))).toEqual(targets.slice(0, 4));
});
