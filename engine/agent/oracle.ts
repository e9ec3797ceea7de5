import { FatalError, Outage } from '../errors.ts';
import type { Step } from '../tasks/task.ts';
import type { Harness } from './harness.ts';
import type { Agent } from './loop.ts';

const SCRIPT_END = 'END_OF_SOLUTION';
const UNLIMITED = Number.POSITIVE_INFINITY;

/** An agent whose replies are the task's reference commands, written as `harness` would have a model write them. */
export function oracle({ solution, agent }: Step, harness: Harness): Agent {
  const demonstrate = harness.demonstrate?.bind(harness);
  if (!solution) throw new Outage('task', 'It has no solution/solve.sh for oracle to run.');
  if (!demonstrate) throw new FatalError('The harness that play_as names has no demonstrate method.');

  // A script that stands alone is typed in, which a model can learn from. Any other runs from where Harbor puts it.
  const needs_solution =
    solution.has_other_files || new RegExp(`/solution\\b|</?command>|</think>|${SCRIPT_END}`).test(solution.script);
  const typedIn = `cat > /tmp/solve.sh <<'${SCRIPT_END}'\n${solution.script.trimEnd()}\n${SCRIPT_END}\nchmod +x /tmp/solve.sh && /tmp/solve.sh`;
  const commands = needs_solution ? ['/solution/solve.sh'] : (solution.commands ?? [typedIn]);

  let step = 0;
  return {
    harness,
    needs_solution,
    env: { DEBIAN_FRONTEND: 'noninteractive', ...solution.env },
    limits: {
      max_steps: commands.length + 1,
      max_format_errors: 1,
      command_timeout_s: agent.timeout_s ? UNLIMITED : 3600,
    },
    conversation: {
      reply: async () => ({
        message: demonstrate(commands[step], step++),
        usage: { prompt_tokens: 0, completion_tokens: 0 },
        seconds: 0,
      }),
    },
  };
}
