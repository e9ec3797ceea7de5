import { type Message, parseObject, toolCall } from '../models/model.ts';
import type { CommandResult } from '../sandbox/shell.ts';
import { formatError, type Harness, opening, type Turn, type Wording } from './harness.ts';

const SUBMIT_MARKER = 'COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT';

/** The command must both say it and print it, so that reading or writing a file that holds the marker submits nothing. */
const submits = (command: string, { head, tail, exit_code }: CommandResult): boolean =>
  exit_code === 0 &&
  command.includes(SUBMIT_MARKER) &&
  `${head}\n${tail}`.split('\n').some((line) => line.trim() === SUBMIT_MARKER);

/** TMax's harness: one `bash` tool, and a marker to submit. */
export function bashTool(wording: Wording): Harness {
  const parameters = { type: 'object', properties: { command: { type: 'string' } }, required: ['command'] };
  return {
    tools: [{ type: 'function', function: { name: 'bash', description: wording.tool_description ?? '', parameters } }],
    open: (instruction) => opening(wording, instruction),

    async respond({ tool_calls }, terminal) {
      if (!tool_calls?.length) return formatError(wording);
      const messages: Message[] = [];
      let kind: Turn['kind'] = 'format_error';
      for (const { id, function: call } of tool_calls) {
        const { command } = parseObject(call.arguments);
        let content = wording.format_error;
        if (call.name === 'bash' && typeof command === 'string') {
          const result = await terminal.run(command);
          content = wording.observe(result);
          kind = kind === 'submit' || submits(command, result) ? 'submit' : 'act';
        }
        messages.push({ role: 'tool', tool_call_id: id, content });
      }
      return { kind, messages };
    },

    demonstrate: (command = `echo ${SUBMIT_MARKER}`, step) => ({
      role: 'assistant',
      content: '',
      tool_calls: [toolCall(`call_${step}`, 'bash', { command })],
    }),
  };
}
