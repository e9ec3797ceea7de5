import type { TmaxPrompts } from '../../schemas/solver.ts';
import type { Excerpt } from '../sandbox/output-window.ts';
import type { Wording } from './harness.ts';

/** TMax's templates are not expanded: each has one placeholder, which is replaced as it stands. */
const fill = (text: string, placeholder: string, value: string) => text.split(`{{${placeholder}}}`).join(value);

/** Lays messages out as TMax's agent does, which is what its models were trained on. */
export function tmaxWording(prompts: TmaxPrompts): Wording {
  return {
    system: prompts.system_template,
    task: (instruction) => fill(prompts.instance_template, 'task', instruction.trim()),
    observe: (result) => `${cut(result, prompts.observation) || '(no output)'}\n\n(exit_code=${result.exit_code})`,
    format_error: fill(prompts.format_error_template, 'error', 'That reply made no usable call to the `bash` tool.'),
  };
}

/** As in Python: `trimEnd` would take a byte-order mark too. */
function rstrip(text: string): string {
  let end = text.length;
  while (/\p{White_Space}/u.test(text.charAt(end - 1))) end--;
  return text.slice(0, end);
}

/** Trailing space goes before the cut, and lengths are in code points, as in Python. */
function cut({ head, omitted, tail }: Excerpt, limits: TmaxPrompts['observation']): string {
  const output = rstrip(head + tail);
  const characters = [...output];
  if (omitted === 0 && characters.length <= limits.max_chars) return output;
  const start = (omitted > 0 ? [...head] : characters).slice(0, limits.head_chars);
  const end = (omitted > 0 ? [...rstrip(tail)] : characters).slice(-limits.tail_chars);
  return [
    `${limits.too_long_hint}\n`,
    `---- HEAD (${start.length} chars) ----`,
    start.join(''),
    `---- ${omitted + characters.length - start.length - end.length} chars elided ----`,
    `---- TAIL (${end.length} chars) ----`,
    end.join(''),
  ].join('\n');
}
