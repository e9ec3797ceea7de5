import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { mustRun, onPath } from '../dist/engine/hosts/commands.js';
import { readJson } from '../dist/engine/store/store.js';
import { SUBMIT } from '../test/support/model-server.mjs';
import { docker } from './engine.mjs';
import { taskFiles, withFolder } from './support.mjs';

/** The same loop as a Harbor agent, which runs each command as Harbor's own agents do. */
const agent = ({ base_url }) => `import json, aiohttp
from harbor.agents.nop import NopAgent

class Loop(NopAgent):
    async def run(self, instruction, environment, context):
        messages, command = [{"role": "user", "content": instruction}], None
        async with aiohttp.ClientSession() as session:
            while command != "${SUBMIT}":
                async with session.post("${base_url}/chat/completions", json={"messages": messages}) as response:
                    message = (await response.json())["choices"][0]["message"]
                [call] = message["tool_calls"]
                command = json.loads(call["function"]["arguments"])["command"]
                result = await environment.exec(command)
                content = f"{result.stdout or ''}\\n(exit_code={result.return_code})"
                messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": content}]
`;

const { socketPath } = docker.modem;
const env = {
  HARBOR_TELEMETRY: '0',
  LITELLM_LOCAL_MODEL_COST_MAP: 'True',
  PYTHONPATH: '.',
  ...(socketPath && { DOCKER_HOST: `unix://${socketPath}` }),
};

export async function harborVersion() {
  if (!(await onPath('harbor'))) throw mustRun('Harbor is not on PATH.', 'uv tool install harbor');
  await execa('docker', ['compose', 'version'], { env });
  return (await execa('harbor', ['--version'], { env })).stdout;
}

/**
 * Harbor at its best. It would wait 10 s for each container to stop, and its own way to cut off the network is a
 * further container, so Compose is told both directly.
 */
const filesOf = (task) => ({
  ...taskFiles('task', { ...task, network: true }),
  'task/environment/docker-compose.yaml': {
    services: { main: { stop_grace_period: '0s', ...(!task.network && { network_mode: 'none' }) } },
  },
});

/** A peer: one Harbor job. The time is from the start of its first trial to the end of its last. */
export const harborJob = (model, task, episodes, concurrency) =>
  withFolder({ ...filesOf(task), 'loop.py': agent(model) }, async (folder) => {
    const sizes = ['--n-attempts', String(episodes), '--n-concurrent', String(concurrency)];
    const args = ['run', '--path', 'task', '--agent', 'loop:Loop', '--job-name', 'job', '--quiet', '--yes', ...sizes];
    await execa('harbor', args, { cwd: folder, env });
    const job = join(folder, 'jobs', 'job');
    const names = (await readdir(job)).filter((name) => name.startsWith('task__'));
    const trials = await Promise.all(names.map((name) => readJson(join(job, name, 'result.json'))));
    const times = trials.flatMap(({ started_at, finished_at }) => [started_at, finished_at].map(Date.parse));
    return {
      rewards: trials.map((trial) => trial.verifier_result?.rewards.reward ?? trial.exception_info?.exception_message),
      seconds: (Math.max(...times) - Math.min(...times)) / 1000,
    };
  });
