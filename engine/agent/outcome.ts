import type { Outage } from '../errors.ts';
import type { Message, ModelLimit, Tool, Usage } from '../models/model.ts';

export type Stop = 'submitted' | 'step_limit' | 'format_error_limit' | ModelLimit | 'time_limit' | 'sandbox_died';

export type UngradedCause =
  'sandbox_died' | 'setup_failed' | 'no_reward' | 'bad_reward' | 'verifier_timeout' | 'verifier_not_started';

/** How an episode ended. A lost one has no outcome, so that a broken host cannot be read as a wrong answer. */
export type Outcome =
  | { kind: 'graded'; reward: number; rewards?: Record<string, number> }
  | { kind: 'ungraded'; cause: UngradedCause; detail: string };

export interface Verdict {
  outcome: Outcome;
  log: string;
}

export interface Lost {
  kind: 'lost';
  cause: Outage['source'];
  detail: string;
}

export interface Episode {
  outcome: Outcome;
  stop: Stop;
  steps: number;
  usage: Usage;
  seconds: number;
  image: string;
  /** The agent was handed the solution's files, so its turns are no example for a model. */
  saw_solution?: boolean;
}

export interface Transcript {
  messages: Message[];
  /** In a task with several steps, how many of the messages each one's conversation has. */
  conversation_lengths?: number[];
  tools?: Tool[];
  verifier_log: string;
}

/** An ungraded episode scores 0, as in Harbor. */
export const scoreOf = (outcome: Outcome): number => (outcome.kind === 'graded' ? outcome.reward : 0);

export const isPass = (outcome: Outcome): boolean => scoreOf(outcome) >= 1;

export function conversationsOf({ messages, conversation_lengths = [messages.length] }: Transcript): Message[][] {
  const rest = [...messages];
  return conversation_lengths.map((length) => rest.splice(0, length));
}
