import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Transcript } from '../agent/outcome.ts';
import { isRecord } from '../collections.ts';
import { ignoring } from '../errors.ts';
import { type Message, type ToolCall, toolCall } from '../models/model.ts';
import { type Locate, readLog } from './harbor-result.ts';

const MAX_TRAJECTORY_BYTES = 64 * 1024 ** 2;

type Fields = Record<string, unknown>;

/** A trial's steps, one after another. A trajectory that is missing, too large or in no known form gives no messages. */
export async function readHarborTranscript(step_dirs: string[], locate: Locate): Promise<Transcript> {
  const trajectories = step_dirs.map((dir) => readTrajectory(locate(join(dir, 'agent', 'trajectory.json'))));
  const logs = await Promise.all(step_dirs.map((dir) => readLog(dir, locate)));
  return { messages: (await Promise.all(trajectories)).flatMap(messagesOf), verifier_log: logs.join('\n') };
}

async function readTrajectory(path: string): Promise<unknown> {
  try {
    const file = await stat(path);
    return file.isFile() && file.size <= MAX_TRAJECTORY_BYTES ? JSON.parse(await readFile(path, 'utf8')) : undefined;
  } catch (error) {
    return error instanceof SyntaxError ? undefined : ignoring('ENOENT', 'ENOTDIR', 'EACCES')(error as Error);
  }
}

// Any agent may have written the file, so no field is trusted to have its type.
const fields = (value: unknown): Fields => (isRecord(value) ? value : {});
const records = (value: unknown): Fields[] => (Array.isArray(value) ? value.filter(isRecord) : []);

/** A message is a string, or a list of text and image parts. */
const textOf = (value: unknown): string =>
  typeof value === 'string'
    ? value
    : records(value)
        .map(({ text }) => (typeof text === 'string' ? text : '[not text]'))
        .join('\n');

/** ATIF, or the bare list of chat messages that TMax's agent writes under the same name. */
const messagesOf = (trajectory: unknown): Message[] =>
  Array.isArray(trajectory) ? records(trajectory).map(fromChat) : records(fields(trajectory).steps).flatMap(fromStep);

function fromChat({ role, content: given, tool_call_id, tool_calls, ...rest }: Fields): Message {
  const content = textOf(given);
  if (role === 'tool') return { role, content, tool_call_id: textOf(tool_call_id) };
  if (role !== 'assistant') return { role: role === 'system' ? role : 'user', content };
  const calls = records(tool_calls).map((call): ToolCall => {
    const { name, arguments: values } = fields(call.function);
    return { id: textOf(call.id), type: 'function', function: { name: textOf(name), arguments: textOf(values) } };
  });
  const reasoning_content = textOf(rest.reasoning_content ?? fields(rest.provider_specific_fields).reasoning);
  return { role, content, reasoning_content, tool_calls: calls };
}

function fromStep({ source, message, reasoning_content, tool_calls, observation }: Fields): Message[] {
  const content = textOf(message);
  const said: Message =
    source === 'agent'
      ? {
          role: 'assistant',
          content,
          reasoning_content: textOf(reasoning_content),
          tool_calls: records(tool_calls).map((call) =>
            toolCall(textOf(call.tool_call_id), textOf(call.function_name), call.arguments),
          ),
        }
      : { role: source === 'system' ? source : 'user', content };
  const results = records(fields(observation).results).map(
    (result): Message => ({
      role: 'tool',
      tool_call_id: textOf(result.source_call_id),
      content: textOf(result.content),
    }),
  );
  return [said, ...results];
}
