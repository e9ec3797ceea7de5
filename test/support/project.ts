import { mkdir, mkdtemp, readdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { execa } from 'execa';
import { expect, inject, onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { baseImageName } from '../../engine/hosts/base-image.ts';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { modelServer } from './model-server.mjs';

export const MAIN = resolve('dist/cli/main.js');
export const BASE_IMAGE = await baseImageName();
export const tinyModel = () => ({ provider: 'huggingface', model: join(inject('scratch'), 'tiny') });
export const readJson = async (...path) => JSON.parse(await readFile(join(...path), 'utf8'));
export const eventually = (check) => expect.poll(check, { timeout: 120_000, interval: 50 });

export const CHECK_ANSWER = '[[ $(cat /app/answer) == 42 ]] && r=1 || r=0; echo $r >/logs/verifier/reward.txt';

/** The files of a Harbor task whose answer is 42. */
export const task = (name, { toml = '', environment = '', test = CHECK_ANSWER, files = {} } = {}) =>
  Object.fromEntries(
    Object.entries({
      'task.toml': `${toml}\n[environment]\ndocker_image = "${BASE_IMAGE}"\nallow_internet = false\n${environment}`,
      'instruction.md': `${name}: write 42 to /app/answer.`,
      'tests/test.sh': `#!/bin/bash\n${test}\n`,
      'solution/solve.sh': '#!/bin/bash\necho 42 >/app/answer\n',
      ...files,
    }).flatMap(([path, text]) => (text === null ? [] : [[`tasks/${name}/${path}`, text]])),
  );

export async function serve(script) {
  const server = await modelServer(script);
  onTestFinished(server.close);
  return server;
}

/** A folder with its own store, in which `tmax` runs as a user would run it. */
export async function project(files = {}) {
  const root = await mkdtemp(join(inject('scratch'), 'my projét '));
  const home = join(root, '.tmax');
  const self = {
    root,
    home,
    env: { TMAX_HOME: home, TEMPORAL_ADDRESS: undefined },

    /** An object is written as YAML. */
    async write(more) {
      for (const [path, content] of Object.entries(more)) {
        await mkdir(dirname(join(root, path)), { recursive: true });
        const isText = typeof content === 'string' || Buffer.isBuffer(content);
        await writeFile(join(root, path), isText ? content : stringify(content));
      }
    },

    tmax: (...args) => execa('node', [MAIN, ...args], { cwd: root, env: self.env, reject: false }),

    async run(...args) {
      const { stdout, stderr, exitCode } = await self.tmax('run', 'recipe.yaml', '--json', ...args);
      return { ...JSON.parse(stdout), stderr, exitCode };
    },

    plan: async (...args) => JSON.parse((await self.tmax('plan', 'recipe.yaml', '--json', ...args)).stdout).stages,

    /** A stage's episodes, each with its transcript unless it was lost. */
    async episodes({ dir }) {
      const read = async (entry) => {
        if (entry.outcome.kind === 'lost') return entry;
        return {
          ...entry,
          ...(await readJson(home, entry.ref, 'episode.json')),
          ...(await readJson(home, entry.ref, 'transcript.json')),
        };
      };
      return Promise.all((await readJson(dir, 'manifest.json')).episodes.map(read));
    },

    /** What all runs so far have logged. */
    async events() {
      const paths = await readdir(join(home, 'runs'), { recursive: true }).catch(() => []);
      const logs = paths
        .filter((path) => path.endsWith('.events.jsonl'))
        .map((path) => readFile(join(home, 'runs', path), 'utf8'));
      const lines = (await Promise.all(logs)).flatMap((log) => log.split('\n').slice(0, -1));
      return lines.map((line) => JSON.parse(line)).sort((a, b) => a.time - b.time);
    },

    async containers() {
      const { id } = await readJson(home, 'store.json');
      return (await connectDocker()).listContainers({ all: true, filters: { label: [`tmax.store=${id}`] } });
    },
  };
  await self.write(files);
  return self;
}

/** A recipe that imports `tasks/` and solves it once. */
export const solving = (model, settings = {}, top = {}) => ({
  'recipe.yaml': {
    name: 'test',
    models: model ? { agent: model } : {},
    stages: {
      mine: { uses: 'import', from: './tasks' },
      solved: { uses: 'solve', tasks: 'mine', attempts: 1, ...(model && { model: 'agent' }), ...settings },
    },
    ...top,
  },
});

export const byTask = (episodes) => Object.fromEntries(episodes.map((episode) => [episode.task, episode]));

export async function childrenOf(parent) {
  const { stdout } = await execa('ps', ['-Aww', '-o', 'pid=,ppid=,args=']);
  const rows = stdout.split('\n').map((line) => /(\d+)\s+(\d+)\s+(.*)/.exec(line));
  return rows.filter((row) => Number(row[2]) === parent).map((row) => ({ pid: Number(row[1]), command: row[3] }));
}

export async function isRunning(pid) {
  const { stdout } = await execa('ps', ['-o', 'stat=', '-p', String(pid)], { reject: false });
  return /^[^Z]/.test(stdout.trim());
}
