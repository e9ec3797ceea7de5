import { once } from 'node:events';
import { readFile, symlink } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { pathToFileURL } from 'node:url';
import { execa } from 'execa';
import { create } from 'tar';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { temporalBinary } from '../engine/hosts/temporal-binary.ts';
import { project, readJson, task } from './support/project.ts';

const imports = (stages) => ({
  'recipe.yaml': {
    name: 'sets',
    stages: Object.fromEntries(Object.entries(stages).map(([name, stage]) => [name, { uses: 'import', ...stage }])),
  },
});
const tasksOf = async ({ dir }) => (await readJson(dir, 'manifest.json')).tasks;
const namesOf = async (stage) => (await tasksOf(stage)).map(({ name }) => name);

/** A project with a cache of its own, so that everything is really fetched. */
async function fresh(files) {
  const folder = await project(files);

  Object.assign(folder.env, {
    XDG_CACHE_HOME: join(folder.root, 'cache'),
    PATH: `${join(await temporalBinary(), '..')}:${process.env.PATH}`,
  });
  return folder;
}

async function repository(files) {
  const folder = await project(files);
  const git = (...args) =>
    execa('git', ['-c', 'user.name=t', '-c', 'user.email=t@example.org', ...args], { cwd: folder.root });
  await git('init');
  const commit = async () => {
    await git('add', '.');
    await git('commit', '-m', 'Tasks');
    return (await git('rev-parse', 'HEAD')).stdout;
  };
  return { ...folder, url: pathToFileURL(folder.root).href, first: await commit(), commit, git };
}

async function listen(handler) {
  const server = createServer(handler);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

test('a folder, a git commit and a registry give the same tasks, with include, exclude and limit', async () => {
  const repo = await repository({
    ...task('git-a'),
    ...task('git-b'),
    ...task('log'),
    ...task('gpu', { environment: 'gpus = 1' }),
  });
  await repo.git('tag', '-a', 'v1', '-m', 'v1');
  await repo.write(task('later'));
  await symlink('/', join(repo.root, 'outside'));
  const victim = await project({ file: 'mine' });
  await symlink(join(victim.root, 'file'), join(repo.root, '.commit'));
  await repo.write({ 'aliases/x/task.toml': '' });
  await symlink('x', join(repo.root, 'aliases/y'));
  await repo.commit();
  const entry = (name, git_commit_id) => ({ name, git_url: repo.url, git_commit_id, path: `tasks/${name}` });
  const registry = [
    {
      name: 'bench',
      version: '9.0',
      tasks: [entry('git-a', repo.first), entry('git-b', repo.first), entry('log', repo.first)],
    },
    { name: 'bench', version: '10.0', tasks: [entry('later', null)] },
  ];
  const { server, url } = await listen((_, response) => response.end(JSON.stringify(registry)));
  const folder = await fresh({
    'registry.json': JSON.stringify(registry),
    ...imports({
      local: { from: join(repo.root, 'tasks'), include: ['git-*'] },
      pinned: { from: repo.url, commit: repo.first, path: 'tasks', exclude: ['gpu'], limit: 2 },
      tagged: { from: repo.url, commit: 'v1', path: 'tasks', exclude: ['g*'] },
      listed: { from: 'bench@9.0', registry: `${url}/registry.json`, exclude: ['log'] },
      newest: { from: 'bench', registry: 'registry.json' },
      unsupported: { from: repo.url, path: 'tasks' },
      whole: { from: repo.url },
      twice: { from: repo.url, path: 'aliases' },
      escaping: { from: repo.url, path: 'outside' },
    }),
  });
  const { stages } = await folder.run();
  expect(await namesOf(stages.local)).toEqual(['git-a', 'git-b']);
  for (const stage of [stages.pinned, stages.listed]) expect(await tasksOf(stage)).toEqual(await tasksOf(stages.local));
  expect([await namesOf(stages.tagged), await namesOf(stages.newest)]).toEqual([['log'], ['later']]);
  expect(stages.unsupported.error).toMatch(/^gpu: .*GPUs\n.*exclude/);
  expect(await readFile(join(victim.root, 'file'), 'utf8')).toBe('mine');
  expect(stages.twice.error).toContain('holds a task twice, through a link: x and y');
  expect(stages.escaping.error).toContain('leaves the repository');

  for (const [edit, message] of [
    ['listed.from=bench@8.0', 'did you mean "bench@9.0"'],
    ['local.include=[gti-*]', '"gti-*" matches none'],
    ['tagged.commit=v2', 'no branch or tag v2'],
    ['pinned.path=../x', 'leaves the repository'],
  ]) {
    expect(await folder.run('--set', `stages.${edit}`)).toMatchObject({
      exitCode: 2,
      error: expect.stringContaining(message),
    });
  }
  server.close();
  expect((await folder.plan()).listed.action).toBe('reuse');
});

test('a published recipe keeps the commits that were used, after the branch has moved', async () => {
  const repo = await repository({ ...task('a'), ...task('b') });
  const alone = await repository(
    Object.fromEntries(Object.entries(task('c')).map(([path, text]) => [path.replace('tasks/c/', ''), text])),
  );
  // A file: URL counts as this host's own, so git is told to read these addresses from the folders.
  const { url } = await listen((_, response) => response.writeHead(404).end());
  const aliases = { GIT_CONFIG_COUNT: '2' };
  for (const [at, each] of [repo, alone].entries()) {
    aliases[`GIT_CONFIG_KEY_${at}`] = `url.${each.url}.insteadOf`;
    aliases[`GIT_CONFIG_VALUE_${at}`] = `${url}/${at}.git`;
  }
  const tasks = [
    { name: 'b', git_url: `${url}/0.git`, path: 'tasks/b' },
    { name: 'c', git_url: `${url}/1.git`, path: '.' },
  ];
  const folder = await fresh({
    'registry.json': JSON.stringify([{ name: 'bench', version: '1', tasks }]),
    ...imports({
      git: { from: `${url}/0.git`, path: 'tasks', limit: 1 },
      listed: { from: 'bench', registry: 'registry.json' },
      both: { uses: 'combine', tasks: ['git', 'listed'] },
      release: { uses: 'publish', tasks: 'both', folder: './out' },
    }),
  });
  Object.assign(folder.env, aliases);
  const { stages, stderr } = await folder.run();
  expect(stages.release.metrics, stderr).toMatchObject({ unpublished_inputs: 0 });
  expect(await namesOf(stages.listed)).toEqual(['b', 'c']);

  await repo.write(task('later'));
  await repo.commit();
  const actionsOf = async (recipe) => {
    const { git, listed } = JSON.parse((await folder.tmax('plan', recipe, '--json')).stdout).stages;
    return [git.action, listed.action];
  };
  expect(await actionsOf('recipe.yaml')).toEqual(['run', 'run']);
  expect(await actionsOf('out/recipe/recipe.yaml')).toEqual(['reuse', 'reuse']);
});

test('the shipped suites plan, and one on the Harbor hub is imported page by page', async () => {
  const source = await project({ ...task('a'), ...task('b'), ...task('c') });
  const row = (name) => ({ task_version: { content_hash: `hash-${name}`, package: { name, org: { name: 'tmax' } } } });
  const { url } = await listen(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, 'http://hub');
    const query = Object.fromEntries(searchParams);
    const reply = (value) => response.end(JSON.stringify(value));
    if (pathname === '/registry.json') {
      const tasks = [{ name: 'a', git_url: 'https://example.org/tasks.git', git_commit_id: 'a'.repeat(40), path: 'a' }];
      return reply([
        { name: 'openthoughts-tblite', version: '2.0', tasks },
        { name: 'swebench-verified', version: '1.0', tasks },
      ]);
    }
    if (request.headers.apikey !== 'anonymous') return response.writeHead(401).end();
    const isOurs = query['package.name'] === 'eq.TMax-15K-Harbor' && query['package.org.name'] === 'eq.tmax';
    if (pathname === '/rest/v1/dataset_version_tag')
      return reply(isOurs && query.tag === 'eq.latest' ? [{ id: 'v' }] : []);
    if (pathname === '/rest/v1/dataset_version' && query.id === 'eq.v') return reply([{ content_hash: 'abc' }]);
    if (pathname === '/rest/v1/dataset_version')
      return reply(isOurs && (query.revision === 'eq.3' || query.content_hash === 'eq.abc') ? [{ id: 'v' }] : []);
    // A server may cap a page below what was asked for.
    if (pathname === '/rest/v1/dataset_version_task')
      return reply([...'abc'].map(row).slice(Number(query.offset)).slice(0, 2));
    if (pathname === '/rest/v1/rpc/resolve_task_version')
      return reply({ archive_path: `${(await json(request)).p_ref.at(-1)}/dist.tar.gz` });
    create({ gzip: true, cwd: join(source.root, 'tasks', pathname.split('/')[5]) }, ['.']).pipe(response);
  });
  const release = { uses: 'publish', tasks: 'tasks', folder: './out' };
  const model = { models: { agent: { model: 'mine' } } };
  const folder = await fresh({
    'recipe.yaml': {
      extends: 'suites/tmax-15k',
      stages: { tasks: { exclude: ['b'] }, scores: null, release },
      ...model,
    },
  });
  Object.assign(folder.env, { HARBOR_SUPABASE_URL: url, HARBOR_SUPABASE_PUBLISHABLE_KEY: 'anonymous' });
  expect(await namesOf((await folder.run()).stages.tasks)).toEqual(['tmax/a', 'tmax/c']);
  const published = parse(await readFile(join(folder.root, 'out/recipe/recipe.yaml'), 'utf8'));
  expect(published.stages.tasks).toEqual({ uses: 'import', from: 'tmax/TMax-15K-Harbor@sha256:abc', exclude: ['b'] });
  for (const ref of ['3', 'sha256:abc'])
    expect((await folder.plan('--set', `stages.tasks.from=tmax/TMax-15K-Harbor@${ref}`)).tasks.action).toBe('reuse');
  expect((await folder.run('--set', 'stages.tasks.from=tmax/other@latest')).error).toContain('nor a public dataset');

  for (const [suite, registry] of [
    ['terminal-bench'],
    ['tb-lite', `${url}/registry.json`],
    ['swe-bench-verified', `${url}/registry.json`],
  ]) {
    await folder.write({ 'recipe.yaml': { extends: `suites/${suite}`, stages: { tasks: { registry } }, ...model } });
    expect(await folder.plan()).toMatchObject({ tasks: { action: 'run' }, scores: { action: 'wait' } });
  }
});
