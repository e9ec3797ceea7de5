import { readdir, readFile, rename, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';
import { expect, onTestFinished, test } from 'vitest';
import { onPath } from '../../engine/hosts/commands.ts';
import { install } from '../support/engines.ts';
import { call, SUBMIT } from '../support/model-server.mjs';
import { noisyTraining } from '../support/noisy-training.ts';
import { CHECK_ANSWER, eventually, project, readJson, serve, task } from '../support/project.ts';
import { viewer } from '../support/viewer.ts';

const MARKUP = '</pre><script>document.title="ran"</script><img src=x> <a href="/run">&amp;</a>';
const HOSTILE = `${MARKUP} \u001b[31mred \u202e`;
const AS_TEXT = `${MARKUP} ␛[31mred \\u202e`;

/** Keeps what a page logs, which includes each breach of its policy, and where it has sent requests. */
async function browse() {
  await install({ chromium: 'chromium' });
  const browser = await chromium.launch({
    executablePath: await onPath('chromium'),
    args: ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'],
  });
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  const [logged, requests] = [[], new Set()];
  page.on('console', (message) => logged.push(message.text()));
  page.on('request', (request) => requests.add(request.resourceType()));
  const shown = (selector) => page.locator(selector).filter({ visible: true });
  return {
    page,
    logged,
    requests,
    /** Follows the first link that has this text, and waits for its page. */
    async follow(text) {
      const href = await shown('main a[href]').filter({ hasText: text }).first().getAttribute('href');
      const target = new URL(href, page.url()).href;
      // A click is lost if a live page loads itself again just then. One that is repeated must lead to the same place.
      const link = shown(`main a[href="${href}"]`).filter({ hasText: text }).first();
      await eventually(async () => {
        if (page.url() !== target) await link.click({ timeout: 10_000 });
        return page.url();
      }).toBe(target);
      await page.waitForLoadState();
    },
    /** A page says that it is still reading, or loads itself again, so what it shows is asked for until it holds. */
    texts: (selector) => eventually(() => shown(selector).allTextContents()),
    afterReloads: (selector) => eventually(() => page.reload().then(() => shown(selector).allTextContents())),
  };
}

const containing = (...parts) => parts.map((part) => expect.stringContaining(part));

test('a run is followed while it is live, read when it has ended, and saved', async () => {
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  onTestFinished(() => release());
  const server = await serve(async ({ model, turn, task }) => {
    if (turn > 0) return { tool_calls: [call(SUBMIT)] };
    if (model === 'good') await released;
    const solves = model === 'good' || task.includes('easy:');
    const command = solves ? 'echo 42 >/app/answer' : `ls /tests; echo '${HOSTILE}'`;
    return { content: HOSTILE, reasoning: HOSTILE, tool_calls: [call(command)] };
  });
  // The scripted server counts 10 tokens in and 2 out, so an episode costs $0.04.
  const price = { input_per_million: 1000, output_per_million: 5000 };
  const toml = (level) => `[metadata]\nlevel = "${level}"\nnote = '${MARKUP}'`;
  const folder = await project({
    ...task('easy', { toml: toml('low') }),
    ...task('hard', { toml: toml('high'), test: `echo '${HOSTILE}'; ${CHECK_ANSWER}` }),
    'tasks/hard/instruction.md': HOSTILE,
    ...task('mute', { toml: toml('high'), test: 'true' }),
    ...task('spare', { toml: toml('none') }),
    'recipe.yaml': {
      name: 'seen',
      seed: 7,
      sandbox: { concurrency: 6 },
      models: { poor: { ...server.model, price }, good: { ...server.model, model: 'good', price } },
      stages: {
        all: { uses: 'import', from: 'tasks' },
        kept: { uses: 'filter', tasks: 'all', axes: { level: ['low', 'high'] } },
        scores: { uses: 'evaluate', models: ['poor', 'good'], suites: { main: { tasks: 'kept', attempts: 1 } } },
      },
    },
  });
  const { page, logged, requests, follow, texts, afterReloads } = await browse();
  const running = folder.run();
  await eventually(async () => (await folder.events()).filter(({ score }) => score !== undefined).length).toBe(3);
  const origin = await viewer(folder);

  await page.goto(origin);
  await follow('seen');
  await texts('.graph a').toEqual(containing('import · done4 tasks', 'filter · done3 tasks', 'running3/6 episodes'));
  const overview = page.url();
  await follow('scores');
  await follow('played so far');
  await afterReloads('.chips a').toEqual(expect.arrayContaining(['passed 1', 'failed 1', 'ungraded 1', 'flagged 2']));
  await page.goto(overview);
  release();
  const { stages, stderr } = await running;
  expect(stages.scores.status, stderr).toBe('done');
  // With no reload of ours.
  await page.locator('h1 .done').waitFor();

  /** The same steps read the served pages and the saved ones. */
  async function read() {
    await texts('.graph a:last-child').toEqual([expect.stringMatching(/done6 episodes.*\$0\.24$/)]);
    // One pass in three has a standard error of 1/3, and t is 4.303.
    await texts('tbody tr').toEqual(
      containing('poor on main330.333-1.101 to 1.768', 'good on main330.667', 'given4', 'axes375.0%'),
    );
    await follow('+0.333');
    await texts('.chips a').toEqual(['better 1', 'worse 0', 'same 2']);
    await texts('section tbody tr:first-child').toEqual(['hard1.000✓0.000✕+1.000']);
    await follow('poor on main');
    await afterReloads('.chips a').toEqual(expect.arrayContaining(['flagged 2', 'no reward 1']));
    await follow('failed');
    await texts('tbody tr').toEqual(['hardfailed0submitted24tests']);
    await follow('hard');
    await texts('.reasoning, .reply, .log').toEqual([AS_TEXT, AS_TEXT, ...containing(AS_TEXT)]);
    await texts('.user, .command, .output').toEqual(
      containing(AS_TEXT, AS_TEXT, AS_TEXT, SUBMIT, 'COMPLETE_TASK_AND_SUBMIT'),
    );
    await texts('pre.flagged').toEqual(containing('ls /tests'));
    expect(await page.locator('script, img').count()).toBe(0);

    await follow('task and axes');
    await texts('.prose, dd').toEqual([AS_TEXT, 'high', MARKUP]);
    await texts('.facts').toEqual(containing('from all (import)'));
    await follow('poor on main');
    await follow('Lineage');
    await texts('.tree .facts').toEqual(containing('scripted', 'keptfilter3 tasksseed 7', 'allimport4 tasks'));
    await texts('section tbody tr').toEqual(containing('high20.000', 'low11.000'));
    await follow('high');
    await texts('td a').toEqual(['hard', 'mute']);
  }
  await read();
  await page.getByLabel('Task name').fill('MU');
  await page.getByRole('button').click();
  await page.waitForURL(/search=MU/);
  await texts('td a').toEqual(['mute']);

  const paper = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
  expect(await paper()).toBe('rgb(255, 255, 255)');
  await page.emulateMedia({ colorScheme: 'dark' });
  expect(await paper()).toBe('rgb(21, 23, 27)');

  expect((await folder.tmax('view', '--save', 'report.html')).stderr).toMatch(/^Saved \d+ pages to report.html.$/);
  await page.goto(pathToFileURL(join(folder.root, 'report.html')).href);
  await read();
  expect([logged, [...requests]]).toEqual([[], ['document']]);

  // What is moved out of the store is no longer shown, though a link leads to it.
  const { episodes } = await readJson(stages.scores.dir, 'manifest.json');
  const { ref, digest } = episodes.find(({ task, model }) => task === 'hard' && model === 'poor');
  const moved = [`${ref}/transcript.json`, `tasks/${digest.slice(0, 2)}/${digest}`];
  const addresses = [
    `episode?run=seen&stage=scores&set=poor+on+main&episode=${ref.slice(-32)}`,
    'task?run=seen&stage=kept&task=hard',
  ];
  for (const [at, path] of moved.entries()) {
    const body = async () => (await fetch(origin + addresses[at])).text();
    expect(await body()).toContain('[31mred');
    await rename(join(folder.home, path), join(folder.root, `moved-${at}`));
    await symlink(join(folder.root, `moved-${at}`), join(folder.home, path));
    expect(await body()).not.toContain('[31mred');
  }

  // The browser itself would refuse a script that reached a page.
  await page.goto(overview);
  await expect(page.addScriptTag({ content: 'document.title = "ran"' })).rejects.toThrow(/Content Security Policy/);
});

test("a training stage's curves and rollouts are shown as it goes, and its checkpoints are compared", async () => {
  // The second step's rewards wait for a file.
  const reward = `import { existsSync } from 'node:fs';
    let calls = 0;
    export default async () => {
      if (++calls > 2) while (!existsSync('go')) await new Promise((resolve) => setTimeout(resolve, 50));
      return Math.random();
    };`;
  const files = noisyTraining(undefined, { steps: 2, validation: { tasks: 'held', every: 1, attempts: 1 } }, reward);
  files['u.yaml'] = { families: { b: { instructions: ['Stop.'], solution: ['touch b'], verifier: 'test -e b' } } };
  files['recipe.yaml'].stages.held = { uses: 'generate', templates: './u.yaml', count: 1, seed: 5 };
  const folder = await project(files);
  onTestFinished(() => folder.write({ go: '' }));
  const { page, logged, follow, texts, afterReloads } = await browse();
  const running = folder.run();
  await eventually(async () => (await folder.events()).some(({ step }) => step === 1)).toBe(true);
  const origin = await viewer(folder);

  await page.goto(`${origin}run?run=noise`);
  await texts('figcaption').toEqual(containing('Reward', 'Entropy', 'Mismatch', 'Validation reward'));
  await texts('figure:nth-child(2) circle').toHaveLength(1);
  await follow('policy');
  await follow('rollouts');
  await afterReloads('td:nth-child(2)').toEqual(['1', '1']);

  await folder.write({ go: '' });
  const { stages, stderr } = await running;
  expect(stages.policy.status, stderr).toBe('done');
  await afterReloads('td:nth-child(2)').toEqual(['2', '2', '1', '1']);
  await page.getByLabel('Step').fill('2');
  await page.getByRole('button').click();
  await page.waitForURL(/step=2/);
  await follow('a-000000');
  const writer = (await readdir(join(stages.policy.dir, 'training'))).find((name) => name.startsWith('writer-'));
  const lines = await readFile(join(stages.policy.dir, 'training', writer, 'entries/step-2.0/episodes.jsonl'), 'utf8');
  const { usage } = JSON.parse(lines.split('\n')[0]);
  await texts('.facts').toEqual([expect.stringMatching(new RegExp(`step 2.*${usage.prompt_tokens} tokens in`))]);
  await texts('.user:first-of-type').toContainEqual(expect.stringContaining('Go.'));

  await page.goto(`${origin}stage?run=noise&stage=policy`);
  await texts('figure:nth-child(2) circle').toHaveLength(2);
  await follow('validation at step 2');
  await follow('Lineage');
  await texts('.tree .facts').toEqual(
    containing('policyrlcheckpoint of step 2', 'tasksgenerate', 'heldgenerate1 taskseed 5', 'tiny', 'held'),
  );
  await follow('Compare');
  await follow('validation at step 1');
  await texts('section tbody tr').toEqual(['b-0000000.000✕0.000✕0.000']);
  expect(logged).toEqual([]);
});
