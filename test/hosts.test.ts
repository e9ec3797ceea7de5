import { once } from 'node:events';
import { readdir, readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, onTestFinished, test } from 'vitest';
import { MAIN, project, solving, task, tinyModel } from './support/project.ts';

test('a second setup finds everything and installs nothing', async () => {
  const { exitCode, stderr } = await (await project()).tmax('setup');
  expect(exitCode).toBe(0);
  expect(stderr.split('\n').map((line) => line.split(':')[0])).toEqual(['Temporal', 'Containers', 'Learner']);
});

test('a missing piece is named with the command that provides it', async () => {
  const folder = await project({ ...task('a'), ...solving(tinyModel()) });
  const env = {
    HOME: folder.root,
    XDG_CACHE_HOME: folder.root,
    PATH: join(folder.root, 'bin'),
    DOCKER_HOST: `unix://${folder.root}/none`,
  };
  const bare = (...args) =>
    execa(process.execPath, [MAIN, ...args], { cwd: folder.root, env, extendEnv: false, reject: false });
  expect(await bare('run', 'recipe.yaml')).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/Python environment\. Run:\n {2}tmax setup$/),
  });

  await folder.write({ 'bin/temporal': '' });
  await execa('chmod', ['+x', join(folder.root, 'bin/temporal')]);
  const { exitCode, stderr } = await bare('setup');
  expect(exitCode).toBe(1);
  expect(stderr).toMatch(/Containers: .*DOCKER_HOST does not answer/);
  expect(stderr).toMatch(/Learner: .*Python 3.11.*Run:\n {2}(sudo apt-get|brew) install/);
});

test('a Hub model is pinned by content, downloaded once, and still planned while the Hub is down', async () => {
  const source = tinyModel().model;
  const files = new Map(
    await Promise.all((await readdir(source)).map(async (name) => [name, await readFile(join(source, name))])),
  );
  const hub = { commit: 'a'.repeat(40), oid: 'one', downloads: 0 };
  const server = createServer(({ url, headers }, response) => {
    const json = (value) => response.setHeader('content-type', 'application/json').end(JSON.stringify(value));
    if (headers.authorization !== 'Bearer hf_token' || !url.includes('lab/tiny')) return response.writeHead(401).end();
    if (url.includes('/revision/')) return json({ sha: hub.commit });
    if (url.includes('/tree/'))
      return json([...files].map(([path, { length }]) => ({ type: 'file', path, size: length, oid: hub.oid })));
    hub.downloads++;
    response.end(files.get(url.split('/').at(-1)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());

  const folder = await project({
    ...task('a'),
    ...solving({ provider: 'huggingface', model: 'lab/tiny' }, { max_steps: 1, max_tokens: 4 }),
  });
  const endpoint = `http://127.0.0.1:${server.address().port}`;
  Object.assign(folder.env, { HF_ENDPOINT: endpoint, HF_TOKEN: 'hf_token', HF_HUB_CACHE: join(folder.root, 'hf') });
  expect((await folder.run()).stages.solved.metrics).toMatchObject({ episodes: 1, lost: 0 });
  expect(hub.downloads).toBe(files.size);
  expect((await folder.run('--set', 'models.agent.model=lab/other')).error).toContain('the Hub has no such model');

  hub.oid = 'new weights';
  expect((await folder.plan()).solved.action).toBe('run');
  Object.assign(hub, { commit: 'b'.repeat(40), oid: 'one' });
  expect((await folder.plan()).solved.action).toBe('reuse');
  server.close();
  expect((await folder.plan()).solved.action).toBe('reuse');
});
