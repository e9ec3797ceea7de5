import { splitReasoning } from '../models/model.ts';

/** A reply that is not what was asked for. The message is for the model. */
export class Unreadable extends Error {
  override name = 'Unreadable';
}

const FENCE = /^[ \t]*(?:`{3,}|~{3,})[\w+-]*[ \t]*$/;

/**
 * Finds `<name>…</name>` blocks, whatever prose surrounds them. The last of each name counts, since models correct
 * themselves. Where one block is wanted, a lone fenced block stands for it.
 */
export function readBlocks<Name extends string>(reply: string, names: Name[], only?: Name) {
  const text = splitReasoning(reply).answer.replaceAll('\r\n', '\n').replaceAll('\0', '').toWellFormed();
  const blocks: Partial<Record<Name, string>> = {};
  // Prose mentions tags in the middle of a line, so one that starts a line is preferred.
  const fromLineStart = new Set<Name>();
  const opening = new RegExp(`(?:(^[ \\t]*)|)<(${names.join('|')})>`, 'gm');
  for (let match = opening.exec(text); match; match = opening.exec(text)) {
    const name = match[2] as Name;
    const startsLine = match[1] !== undefined;
    const start = opening.lastIndex;
    const end = text.indexOf(`</${name}>`, start);
    const isReopened = end >= 0 && text.slice(start, end).includes(`<${name}>`);
    if (end < 0 && startsLine) throw new Unreadable(`<${name}> is never closed. If it was cut off, write less.`);
    if (end < 0 || (isReopened && !startsLine)) continue;
    if (startsLine) fromLineStart.add(name);
    if (startsLine || !fromLineStart.has(name)) blocks[name] = unfenced(text.slice(start, end));
    opening.lastIndex = end;
  }
  if (only && Object.keys(blocks).length === 0) {
    const lines = text.split('\n');
    const fences = lines.flatMap((line, index) => (FENCE.test(line) ? [index] : []));
    if (fences.length === 2) blocks[only] = lines.slice((fences[0] as number) + 1, fences[1]).join('\n');
  }
  return blocks;
}

/** Only a fence around the whole block goes: scripts and instructions may hold fences of their own. */
function unfenced(block: string): string {
  const lines = block.trimEnd().split('\n');
  const text = lines.slice(Math.max(0, lines.findIndex(Boolean)));
  const isFenced = text.length > 1 && FENCE.test(text[0] as string) && FENCE.test(text.at(-1) as string);
  const body = isFenced ? text.slice(1, -1) : text;
  return body.length === 1 ? body.join('').trim() : body.join('\n');
}
