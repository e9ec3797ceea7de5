import type { Prompts } from '../../schemas/solver.ts';
import type { AssistantMessage, Message, Tool } from '../models/model.ts';
import type { CommandResult } from '../sandbox/shell.ts';
import { template } from '../text.ts';

export interface Terminal {
  /** Runs a command in the episode's shell, under the stage's time and output limits. */
  run(command: string): Promise<CommandResult>;
}

export interface Turn {
  /** What the model is told next. */
  messages: Message[];
  /** `submit` ends the episode. A `format_error` counts toward `max_format_errors`. */
  kind: 'act' | 'submit' | 'format_error';
}

/** How a model is prompted, and how its reply becomes an action. Episodes share one, so it holds no state of theirs. */
export interface Harness {
  tools?: Tool[];
  open(instruction: string): Message[];
  respond(reply: AssistantMessage, terminal: Terminal): Promise<Turn>;
  /** The reply that runs a command, or that submits if there is none. `oracle` needs it for `play_as`. */
  demonstrate?(command: string | undefined, step: number): AssistantMessage;
}

/** A prompt file, ready to be filled in. */
export function compilePrompts(prompts: Prompts) {
  const task = template(prompts.task);
  const observation = template(prompts.observation);
  return {
    open(instruction: string): Message[] {
      const user: Message = { role: 'user', content: task({ instruction }) };
      return prompts.system ? [{ role: 'system', content: prompts.system }, user] : [user];
    },
    observe: (result: CommandResult): string => observation(result),
    formatError: (): Turn => ({ kind: 'format_error', messages: [{ role: 'user', content: prompts.format_error }] }),
  };
}
