import { splitReasoning } from '../models/model.ts';
import { formatError, type Harness, opening, type Wording } from './harness.ts';

/** The last command in a reply; a tag in the reasoning is only a thought. */
export function parseTags(reply: string): { command?: string; done: boolean } {
  const { answer } = splitReasoning(reply);
  const closed = answer.split(/<\/command>/i).slice(0, -1);
  const pieces = closed.map((piece) => piece.split(/<command>/i));
  const command = pieces
    .findLast((parts) => parts.length > 1)
    ?.at(-1)
    ?.trim();
  const prose = [...pieces.map((parts) => parts[0]), answer.split(/<\/command>/i).at(-1)].join('');
  if (command?.toLowerCase() === 'done') return { done: true };
  return { command: command || undefined, done: /<action>\s*done\s*<\/action>/i.test(prose) };
}

/** Endless Terminals' harness: plain text, for models and servers without tool calls. */
export function commandTags(wording: Wording): Harness {
  return {
    open: (instruction) => opening(wording, instruction),

    async respond({ content }, terminal) {
      const { command, done } = parseTags(content);
      if (done) return { kind: 'submit', messages: [] };
      if (!command) return formatError(wording);
      return { kind: 'act', messages: [{ role: 'user', content: wording.observe(await terminal.run(command)) }] };
    },

    demonstrate: (command) => ({
      role: 'assistant',
      content: command === undefined ? '<action>done</action>' : `<command>${command}</command>`,
    }),
  };
}
