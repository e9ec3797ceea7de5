import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { learnerPython } from '../../engine/hosts/python.ts';
import { cachePath } from '../../engine/paths.ts';
import { exists } from '../../engine/store/store.ts';
import { hubServer } from '../support/hub-server.ts';
import { project, task, tinyModel } from '../support/project.ts';

const DATASETS = 'datasets==4.*';

const READ_DATASETS = `
import datasets, json
print(json.dumps([datasets.load_dataset(name, split="train").to_list() for name in ("tasks-out", "episodes-out")]))`;

const LOAD_MODEL = `
from transformers import AutoModelForCausalLM, AutoTokenizer
model, info = AutoModelForCausalLM.from_pretrained(".", output_loading_info=True)
prompt = AutoTokenizer.from_pretrained(".").apply_chat_template([{"role": "user", "content": "ls"}], return_tensors="pt", return_dict=True)
print(sum(map(len, info.values())), model(**prompt).logits.isfinite().all().item())`;

async function pythonWithDatasets() {
  const folder = cachePath('tests', 'datasets');
  const python = join(folder, 'bin', 'python');
  if (!(await exists(python))) await execa(await learnerPython(), ['-m', 'venv', folder]);
  await execa(python, ['-m', 'pip', 'install', '--quiet', '--no-compile', DATASETS]);
  return python;
}

test("Python's datasets reads what is published, and Transformers loads the checkpoint", async () => {
  const hub = await hubServer();
  const tiny = tinyModel().model;
  const weights = await Promise.all(
    (await readdir(tiny)).map(async (name) => [name, await readFile(join(tiny, name))]),
  );
  const commit = hub.put('models/lab/tiny', Object.fromEntries(weights));
  const brief = { max_steps: 1, max_tokens: 4 };
  const folder = await project({
    ...task('a', { toml: '[metadata]\ndomain = "é 😀"\nskills = ["x", "y"]' }),
    ...task('b'),
    'recipe.yaml': {
      name: 'release',
      sandbox: { concurrency: 2 },
      gpus: { env: { OMP_NUM_THREADS: '1' } },
      models: { base: { provider: 'huggingface', model: 'lab/tiny' } },
      stages: {
        mine: { uses: 'import', from: './tasks' },
        seen: { uses: 'import', from: './tasks', include: ['a'] },
        unseen: { uses: 'import', from: './tasks', include: ['b'] },
        traces: { uses: 'solve', tasks: 'seen', harness: 'oracle' },
        warm: { uses: 'sft', model: 'base', episodes: 'traces', epochs: 2 },
        scores: { uses: 'evaluate', models: ['warm@1'], suites: { held: { tasks: 'unseen', attempts: 1 } }, ...brief },
        tasks: { uses: 'publish', tasks: 'mine', folder: 'tasks-out' },
        episodes: { uses: 'publish', episodes: 'traces', folder: 'episodes-out' },
        model: { uses: 'publish', model: 'warm@1', scores: ['scores'], repo: 'lab/agent', include_inputs: true },
      },
    },
  });
  Object.assign(folder.env, hub.env(folder));
  const [{ status, stages, stderr }, python] = await Promise.all([folder.run(), pythonWithDatasets()]);
  expect(status, stderr).toBe('done');

  const env = { HF_HUB_OFFLINE: '1', HF_HOME: join(folder.root, 'hf'), OMP_NUM_THREADS: '1' };
  const [tasks, [episode]] = JSON.parse((await execa(python, ['-c', READ_DATASETS], { cwd: folder.root, env })).stdout);
  expect(tasks).toMatchObject([
    { task: 'a', domain: 'é 😀', skills: ['x', 'y'] },
    { task: 'b', domain: null, skills: null },
  ]);
  expect(episode).toMatchObject({ task: 'a', reward: 1, messages: (await folder.episodes(stages.traces))[0].messages });

  const files = hub.files('models/lab/agent');
  expect(
    files['model.safetensors'].equals(await readFile(join(stages.warm.dir, 'checkpoints/1/model.safetensors'))),
  ).toBe(true);
  expect(Object.keys(files).join()).not.toMatch(/optimizer|checkpoints|training/);
  expect(String(files['README.md'])).toMatch(/base_model: lab\/tiny.*after step 1 .*\| held \| 1 \| 1 \| 0.000 \|/s);
  expect(parse(String(files['recipe/recipe.yaml'])).models.base.revision).toBe(commit);
  const stranger = await project(files);
  Object.assign(stranger.env, hub.env(stranger));
  expect((await execa(await learnerPython(), ['-c', LOAD_MODEL], { cwd: stranger.root, env })).stdout).toBe('0 True');

  // In the first store, the published recipe is the same work: its training is reused.
  stranger.env.TMAX_HOME = folder.home;
  const rerun = JSON.parse((await stranger.tmax('run', 'recipe/recipe.yaml', '--json')).stdout);
  expect(rerun.stages).toMatchObject({ warm: { reused: true, dir: stages.warm.dir }, scores: { reused: true } });
});
