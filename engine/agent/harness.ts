import type { AssistantMessage, Message, Tool } from '../models/model.ts';
import type { CommandResult } from '../sandbox/shell.ts';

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

/** What a built-in harness says: a prompt file, ready to be filled in. */
export interface Wording {
  system: string;
  task(instruction: string): string;
  observe(result: CommandResult): string;
  format_error: string;
  tool_description?: string;
}

export function opening({ system, task }: Wording, instruction: string): Message[] {
  const user: Message = { role: 'user', content: task(instruction) };
  return system ? [{ role: 'system', content: system }, user] : [user];
}

export const formatError = ({ format_error }: Wording): Turn => ({
  kind: 'format_error',
  messages: [{ role: 'user', content: format_error }],
});
