import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

export const SUBMIT = 'echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT';

export const call = (command, id = 'call') => ({
  id,
  type: 'function',
  function: { name: 'bash', arguments: JSON.stringify({ command }) },
});

/** A script that runs these commands, one per turn, and then submits. */
export const commands =
  (...list) =>
  ({ turn }) => ({ tool_calls: [call(list[turn] ?? SUBMIT, `call${turn}`)] });

/**
 * A scripted chat API on loopback. `script` returns the assistant's message,
 * or `{ status, error, headers }` for a failure.
 */
export async function modelServer(script, { record = true } = {}) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await json(request).catch(() => undefined);
    if (!body) return;
    const turn = body.messages.filter(({ role }) => role === 'assistant').length;
    const seen = {
      ...body,
      turn,
      task: body.messages.find(({ role }) => role === 'user').content,
      headers: request.headers,
    };
    if (record) requests.push(seen);
    const { status = 200, error, headers, ...message } = await script(seen);
    const choices = [{ index: 0, finish_reason: 'stop', message: { role: 'assistant', content: null, ...message } }];
    response.writeHead(status, { 'content-type': 'application/json', ...headers });
    response.end(
      JSON.stringify(
        error ? { error: { message: error } } : { choices, usage: { prompt_tokens: 10, completion_tokens: 2 } },
      ),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    requests,
    model: { provider: 'openai', base_url: `http://127.0.0.1:${server.address().port}/v1`, model: 'scripted' },
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
}
