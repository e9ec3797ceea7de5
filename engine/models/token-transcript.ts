import type { ChatFormat } from './chat-format.ts';
import type { Message, TokenSequence, Tool } from './model.ts';

/** An episode's tokens, which only ever grow. Rollouts and SFT both build theirs here. */
export class TokenTranscript {
  readonly sequence: TokenSequence = { tokens: [], mask: [], logprobs: [] };
  readonly #format: ChatFormat;
  readonly #tools: Tool[] | undefined;
  #messagesSeen = 0;

  constructor(format: ChatFormat, tools: Tool[] | undefined) {
    this.#format = format;
    this.#tools = tools;
  }

  /** The tokens of the messages since the last reply, up to where the next one starts. */
  unseen(messages: readonly Message[]): number[] {
    if (this.#messagesSeen === 0) return this.#format.opening(messages, this.#tools);
    const { endOfTurn } = this.#format;
    // A reply that was cut off never closed its turn.
    const closing = this.sequence.tokens.at(-1) === endOfTurn ? [] : [endOfTurn];
    return [...closing, ...this.#format.answers(messages.slice(this.#messagesSeen))];
  }

  /** Adds what `unseen(messages)` gave, and the reply to it. */
  addTurn(messages: readonly Message[], unseen: number[], reply: number[], logprobs: number[] = [], mask = 1): void {
    for (const token of unseen) this.#add(token, 0, 0);
    for (const [index, token] of reply.entries()) this.#add(token, mask, logprobs[index] ?? 0);
    this.#messagesSeen = messages.length + 1;
  }

  #add(token: number, mask: number, logprob: number): void {
    this.sequence.tokens.push(token);
    this.sequence.mask.push(mask);
    this.sequence.logprobs.push(logprob);
  }
}

/** A reply with `weight: 0` is only context. */
export type Demonstrated = Message & { weight?: 0 };

/** A finished episode, as if this model had sampled it. What follows the last reply teaches nothing and is left out. */
export function tokenize(format: ChatFormat, messages: Demonstrated[], tools: Tool[] | undefined): TokenSequence {
  const transcript = new TokenTranscript(format, tools);
  for (const [index, message] of messages.entries()) {
    if (message.role !== 'assistant') continue;
    const before = messages.slice(0, index);
    transcript.addTurn(before, transcript.unseen(before), format.reply(message), [], message.weight ?? 1);
  }
  return transcript.sequence;
}
