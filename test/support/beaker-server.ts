import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

const TOKEN = 'onlyForTheLocalServer';
const NEVER = '0001-01-01T00:00:00Z';
const now = () => new Date().toISOString();

/**
 * The part of Beaker's REST API that beaker-py uses to create, read, rename and stop an experiment.
 * Each replica is a process of this machine.
 */
export async function beakerServer(secrets = {}) {
  const author = { id: 'u1', name: 'me', displayName: 'Me' };
  const workspaceRef = { id: 'w1', name: 'lab', fullName: 'org/lab' };
  const experiments = [];

  function start({ command, arguments: words, envVars, replicas }, rank) {
    const variables = envVars.map(({ name, value, secret }) => [name, value ?? secrets[secret]]);
    const env = { PATH: process.env.PATH, BEAKER_NODE_HOSTNAME: `node-${rank}`, ...Object.fromEntries(variables) };
    const child = spawn(command[0], [...command.slice(1), ...words], {
      env: { ...env, ...(replicas && { BEAKER_REPLICA_RANK: String(rank) }) },
      stdio: 'ignore',
    });
    const status = { created: now(), started: now(), exited: NEVER, finalized: NEVER };
    const exit = once(child, 'exit').then(([exitCode]) => {
      Object.assign(status, { exited: now(), finalized: now(), exitCode });
    });
    return { child, exit, status };
  }

  function cancel({ jobs }, canceledFor, canceledCode) {
    for (const { child, status } of jobs) {
      if (status.finalized === NEVER) Object.assign(status, { canceled: now(), canceledFor, canceledCode });
      child.kill();
    }
    return Promise.all(jobs.map(({ exit }) => exit));
  }

  const view = ({ id, name, jobs }) => ({
    ...{ id, name, fullName: `me/${name}`, author, created: now(), workspaceRef },
    jobs: jobs.map(({ status }, rank) => ({ id: `${id}-${rank}`, kind: 'execution', author, workspace: 'w1', status })),
  });

  function create(name, spec) {
    const [task] = spec.tasks;
    const missing = task.envVars.find(({ secret }) => secret && !secrets[secret]);
    if (missing) return [400, { message: `secret "${missing.secret}" not found` }];
    if (experiments.some((other) => other.name === name)) return [400, { message: 'name already in use' }];
    const jobs = Array.from({ length: task.replicas ?? 1 }, (_, rank) => start(task, rank));
    experiments.push({ id: `01EX${experiments.length}`, name, spec, jobs });
    return [200, view(experiments.at(-1))];
  }

  function answer(method, url, body) {
    const [kind, key, action] = url.pathname.split('/').slice(3).map(decodeURIComponent);
    if (kind === 'user') return [200, author];
    if (kind === 'workspaces' && key === 'org/lab' && !action) return [200, workspaceRef];
    if (kind === 'workspaces' && key === 'w1' && method === 'POST') return create(url.searchParams.get('name'), body);
    const experiment = kind === 'experiments' && experiments.find(({ id, name }) => [id, `me/${name}`].includes(key));
    if (!experiment) return [404, { message: 'not found' }];
    if (method === 'PATCH') experiment.name = body.name;
    if (method !== 'PUT' || action !== 'stop') return [200, view(experiment)];
    if (experiment.jobs.every(({ status }) => status.finalized !== NEVER)) return [409, { message: 'already stopped' }];
    cancel(experiment, 'stopped by me', 4);
    return [204];
  }

  const beaker = {
    experiments,
    /** Each is given to the next POST in place of its own answer: `[status, body]`, or `drop` to act and hang up. */
    faults: [],
    preempt: (experiment) => cancel(experiment, 'preempted by a job of higher priority', 1),
  };
  const server = createServer(async (request, response) => {
    const body = JSON.parse((await text(request)) || '{}');
    const fault = request.method === 'POST' ? beaker.faults.shift() : undefined;
    const refusal = request.headers.authorization === `Bearer ${TOKEN}` ? fault : [401, { message: 'bad token' }];
    const url = new URL(request.url, beaker.env.BEAKER_ADDR);
    const [status, reply] = Array.isArray(refusal) ? refusal : answer(request.method, url, body);
    if (fault === 'drop') response.destroy();
    else response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(reply));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  beaker.env = { BEAKER_ADDR: `http://127.0.0.1:${server.address().port}`, BEAKER_TOKEN: TOKEN };
  onTestFinished(async () => {
    await Promise.all(experiments.map((experiment) => cancel(experiment)));
    server.close().closeAllConnections();
  });
  return beaker;
}
