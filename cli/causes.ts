import type { Cause } from '../engine/runs/causes.ts';

const MAX_NAMED = 3;
const MAX_VALUE_CHARS = 60;

function shown(value: unknown): string {
  const text = JSON.stringify(value) ?? 'not set';
  return text.length > MAX_VALUE_CHARS ? `${text.slice(0, MAX_VALUE_CHARS)}…` : text;
}

const some = (names: string[]) =>
  names.slice(0, MAX_NAMED).join(', ') + (names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : '');

function inWords(cause: Cause): string {
  switch (cause.kind) {
    case 'setting':
      return `${cause.path}: ${shown(cause.before)} → ${shown(cause.now)}`;
    case 'content':
      return `${cause.path}: ${cause.name} has changed`;
    case 'tasks':
      return (['changed', 'added', 'removed'] as const)
        .flatMap((how) => (cause[how].length > 0 ? [`tasks ${how}: ${some(cause[how])}`] : []))
        .join('; ');
    case 'upstream':
      return `its input from ${cause.stage} is new`;
    case 'new':
      return 'it is a new stage';
    case 'fresh':
      return '--fresh names it';
    case 'unfinished':
      return 'it was not finished';
    case 'unknown':
      return 'another file that it reads, or tmax itself, has changed';
  }
}

/** A row for each cause, with the stage's name on its first. */
export const causeRows = (causes: Map<string, Cause[]>): string[][] =>
  [...causes].flatMap(([name, own]) => own.map((cause, index) => ['', index === 0 ? name : '', inWords(cause)]));
