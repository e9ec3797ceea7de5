import type { Conversation, Message, Usage } from '../models/model.ts';
import { TIMEOUT_EXIT_CODE } from '../sandbox/script.ts';
import type { Shell } from '../sandbox/shell.ts';
import type { Env } from '../tasks/task.ts';
import type { Harness, Terminal } from './harness.ts';
import type { Stop } from './outcome.ts';

export interface Limits {
  max_steps: number;
  max_format_errors: number;
  command_timeout_s: number;
}

/** Who works on a task in one episode. */
export interface Agent {
  harness: Harness;
  conversation: Conversation;
  limits: Limits;
  env?: Env;
  /** Whether the task's solution folder is copied into the sandbox. */
  needs_solution?: boolean;
}

/** What has happened so far. The loop writes to it as it goes, so it is whole even when the sandbox dies. */
export interface Progress {
  messages: Message[];
  steps: number;
  usage: Usage;
}

/** The agent loop: the model replies, the harness acts, until one of them stops or a limit does. */
export async function converse(
  agent: Agent,
  shell: Shell,
  progress: Progress,
  timeLimit_s: number,
  signal: AbortSignal,
): Promise<Stop> {
  const { harness, conversation, limits } = agent;
  let timeLeft_s = timeLimit_s;
  let formatErrors = 0;
  const terminal: Terminal = {
    async run(command) {
      if (timeLeft_s <= 0) return { head: '', omitted: 0, tail: '', exit_code: TIMEOUT_EXIT_CODE, timed_out: true };
      const started = performance.now();
      const limit_s = Math.min(limits.command_timeout_s, timeLeft_s);
      const result = await shell.run(command, limit_s);
      timeLeft_s -= result.timed_out ? limit_s : (performance.now() - started) / 1000;
      return result;
    },
  };

  while (progress.steps < limits.max_steps) {
    const reply = await conversation.reply(progress.messages, signal);
    if (typeof reply === 'string') return reply;
    progress.steps++;
    progress.messages.push(reply.message);
    progress.usage.prompt_tokens += reply.usage.prompt_tokens;
    progress.usage.completion_tokens += reply.usage.completion_tokens;
    timeLeft_s -= reply.seconds;

    const turn = await harness.respond(reply.message, terminal);
    progress.messages.push(...turn.messages);
    if (turn.kind === 'submit') return 'submitted';
    if (timeLeft_s <= 0) return 'time_limit';
    if (turn.kind === 'format_error' && ++formatErrors >= limits.max_format_errors) return 'format_error_limit';
  }
  return 'step_limit';
}
