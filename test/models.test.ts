import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { chatModel } from '../engine/models/chat-model.ts';
import { withCostLimit } from '../engine/models/cost.ts';

const SAMPLING = { temperature: 0.7, top_p: 1, max_tokens: 10 };
const HELLO = [{ role: 'user', content: 'Hello' }];
const { signal } = new AbortController();

const ok = (message = {}, usage = { prompt_tokens: 100, completion_tokens: 10 }, finish_reason = 'stop') => [
  200,
  { choices: [{ finish_reason, message: { role: 'assistant', content: 'Hi', ...message } }], usage },
];

/** A server that gives these `[status, body, headers]` in turn, and then the last again. */
async function answering(...answers) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const [status, body, headers] = answers[requests.length] ?? answers.at(-1);
    requests.push({ body: await json(request), headers: request.headers });
    response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const base_url = `http://127.0.0.1:${server.address().port}/v1`;
  const settings = { base_url, model: 'm', request_timeout_s: 60, max_retries: 2 };
  const model = chatModel(settings);
  return { requests, settings, model, conversation: model(undefined, SAMPLING) };
}

test.each([
  ['OpenAI', { error: { code: 'context_length_exceeded', message: 'Too much.' } }],
  ['vLLM', { error: { message: "This model's maximum context length is 8 tokens." } }],
  ['SGLang', { object: 'error', message: "The input (9 tokens) is longer than the model's context length" }],
  ['llama.cpp', { error: { code: 400, type: 'exceed_context_size_error', message: 'Too much.' } }],
  ['LiteLLM', { error: { message: 'litellm.ContextWindowExceededError: too much' } }],
  ['Gemini', [{ error: { code: 400, message: 'The input token count (9) exceeds the maximum (8).' } }]],
  ['Anthropic', { error: { message: 'prompt is too long: 9 tokens > 8 maximum' } }],
])('a full context, as %s reports it, is a limit and is not retried', async (_, body) => {
  const { conversation, requests } = await answering([400, body]);
  expect(await conversation.reply(HELLO, signal)).toBe('context_limit');
  expect(requests).toHaveLength(1);
});

test.each([
  ['a bad Gemini key', 'AccessError', 400, [{ error: { message: 'Please pass a valid API key' } }], /valid API key/],
  ['a spent quota', 'AccessError', 429, { error: { code: 'insufficient_quota', message: 'Pay.' } }, /Pay/],
  ['a spent LiteLLM budget', 'AccessError', 429, { error: { type: 'budget_exceeded', message: 'Pay.' } }, /Pay/],
  ['an unknown model', 'AccessError', 404, { error: 'model "m" not found' }, /not found/],
  ['a refused request', 'Outage', 422, { detail: 'Unexpected field top_p' }, /Unexpected field top_p/],
])('%s is not retried, and the error gives the reason', async (_, name, status, body, reason) => {
  const { conversation, requests } = await answering([status, body]);
  await expect(conversation.reply(HELLO, signal)).rejects.toMatchObject({
    name,
    message: expect.stringMatching(reason),
  });
  expect(requests).toHaveLength(1);
});

test('a refusal after the first turn stops the conversation, unless it is about the account', async () => {
  const secondReply = async (status, message) => {
    const { conversation } = await answering(ok(), [status, { error: { message } }]);
    return conversation.reply([...HELLO, (await conversation.reply(HELLO, signal)).message, ...HELLO], signal);
  };
  for (const status of [400, 413, 422]) expect(await secondReply(status, 'No.')).toBe('request_refused');
  await expect(secondReply(400, 'Your credit balance is too low')).rejects.toMatchObject({ name: 'AccessError' });
});

test('when only the reply limit does not fit, the rest of the context is used, unless extra_body sets it', async () => {
  const refusal = (output) => [
    400,
    { error: { message: `This model's maximum context length is 8 tokens. You requested ${output} output tokens` } },
  ];
  const { conversation, requests } = await answering(refusal(10), ok(), refusal(0));
  expect((await conversation.reply(HELLO, signal)).message.content).toBe('Hi');
  expect(await conversation.reply(HELLO, signal)).toBe('context_limit');
  expect(requests.map(({ body }) => body.max_tokens)).toEqual([10, undefined, undefined]);

  const strict = await answering(refusal(10), ok());
  const model = chatModel({ ...strict.settings, extra_body: { max_tokens: 10 } });
  expect(await model(undefined, SAMPLING).reply(HELLO, signal)).toBe('context_limit');
});

test('a failure is retried a bounded number of times, and never becomes a message', async () => {
  const busy = [429, { error: { message: 'Later.' } }, { 'retry-after-ms': '1', 'retry-after': '1000' }];
  const recovers = await answering(ok({ content: 'Brok' }, undefined, 'abort'), busy, ok());
  expect((await recovers.conversation.reply(HELLO, signal)).message.content).toBe('Hi');
  const down = await answering([503, {}, { 'retry-after': '0.001' }]);
  await expect(down.conversation.reply(HELLO, signal)).rejects.toMatchObject({ name: 'Outage', source: 'model' });
  expect(down.requests).toHaveLength(3);
});

test.each([
  { reasoning: 'Hmm.' },
  { reasoning_content: 'Hmm.' },
  { reasoning_content: 'Hmm.', thinking_blocks: [{ type: 'thinking', signature: 'abc' }] },
])('reasoning goes back in the fields that it came in: %j', async (fields) => {
  const { conversation, requests } = await answering(ok({ ...fields, refusal: null }));
  const { message } = await conversation.reply(HELLO, signal);
  expect(message.reasoning_content).toBe('Hmm.');
  await conversation.reply([...HELLO, message, ...HELLO], signal);
  expect(requests[1].body.messages[1]).toEqual({ role: 'assistant', content: 'Hi', ...fields });
});

test('a redirect is followed, without the key if it leads to another server', async () => {
  vi.stubEnv('THE_KEY', 'secret');
  onTestFinished(() => void vi.unstubAllEnvs());
  const other = await answering(ok());
  const first = await answering([307, {}, { location: `${other.settings.base_url}/chat/completions` }]);
  const model = chatModel({ ...first.settings, api_key_env: 'THE_KEY' });
  expect((await model(undefined, SAMPLING).reply(HELLO, signal)).message.content).toBe('Hi');
  expect([first, other].map(({ requests }) => requests[0].headers.authorization)).toEqual(['Bearer secret', undefined]);
});

test('reasoning that only the total counts is output too', async () => {
  const { conversation } = await answering(ok({}, { prompt_tokens: 5, completion_tokens: 2, total_tokens: 30 }));
  expect((await conversation.reply(HELLO, signal)).usage).toEqual({ prompt_tokens: 5, completion_tokens: 25 });
});

test('credentials that the recipe does not name stay at home', async () => {
  vi.stubEnv('OPENAI_API_KEY', 'secret');
  vi.stubEnv('OPENAI_CUSTOM_HEADERS', 'X-Token: secret\nAuthorization: Bearer secret');
  onTestFinished(() => void vi.unstubAllEnvs());
  const { conversation, requests } = await answering(ok());
  await conversation.reply(HELLO, signal);
  expect(JSON.stringify(requests[0].headers)).not.toContain('secret');
});

test('a cost limit is refused where the server counts no tokens', async () => {
  const { model } = await answering(ok({}, null));
  const limited = withCostLimit(model, { input_per_million: 1, output_per_million: 1 }, 1);
  await expect(limited(undefined, SAMPLING).reply(HELLO, signal)).rejects.toThrow(/no token counts/);
});
