import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Template } from '@huggingface/jinja';
import { Tokenizer } from '@huggingface/tokenizers';
import { FatalError, ignoring, messageOf } from '../errors.ts';
import { readJson } from '../store/store.ts';
import { type AssistantMessage, type Message, parseObject, splitReasoning, type Tool, toolCall } from './model.ts';
import { parseReply, spellOutTools } from './tool-text.ts';

/** A Unicode noncharacter. It splits whatever in a message looks like a control token, so that it stays text. */
const SPLIT = '\uFDD0';
const PROBE = 'Probe7f3a';
const QUESTION: Message = { role: 'user', content: '?' };

interface Files {
  tokenizer: { added_tokens?: { id: number; content: string; special: boolean }[] };
  tokenizerConfig: Record<string, unknown>;
  template: string;
  config: { max_position_embeddings?: number; n_positions?: number; text_config?: Files['config'] };
  generation?: { eos_token_id?: number | number[] };
}

/**
 * A model's own chat template and tokenizer, applied a turn at a time. Earlier turns are never rendered
 * again, so sampled tokens stay as they were sampled, and SFT trains on just what a rollout would see.
 */
export class ChatFormat {
  readonly contextTokens: number;
  readonly endOfTurn: number;
  readonly stopTokens: number[];
  readonly #tokenizer: Tokenizer;
  readonly #template: Template;
  readonly #namedTokens: Record<string, unknown>;
  readonly #controlTexts: string[];
  readonly #endOfTurnText: string;
  readonly #markupTexts: string[];
  /** What comes before a reply to `QUESTION`. */
  readonly #prompt: string;
  readonly #opensReasoning: boolean;
  readonly #writesReasoning: boolean;
  #knowsTools = true;

  static async load(folder: string): Promise<ChatFormat> {
    const optional = <T>(name: string) => readJson<T>(join(folder, name)).catch(ignoring('ENOENT'));
    const tokenizerConfig = (await optional<Files['tokenizerConfig']>('tokenizer_config.json')) ?? {};
    const inline = tokenizerConfig.chat_template as string | { name: string; template: string }[] | undefined;
    const template =
      (await readFile(join(folder, 'chat_template.jinja'), 'utf8').catch(ignoring('ENOENT'))) ??
      (Array.isArray(inline) ? inline.find(({ name }) => name === 'default')?.template : inline);
    if (!template) throw new FatalError(`The model in ${folder} has no chat template. Use an instruction-tuned one.`);
    return new ChatFormat({
      template,
      tokenizerConfig,
      tokenizer: await readJson(join(folder, 'tokenizer.json')),
      config: await readJson(join(folder, 'config.json')),
      generation: await optional('generation_config.json'),
    });
  }

  private constructor({ tokenizer, tokenizerConfig, template, config, generation }: Files) {
    this.#tokenizer = new Tokenizer(tokenizer, tokenizerConfig);
    this.#template = new Template(template);
    const named = Object.entries(tokenizerConfig).filter(([name]) => name.endsWith('_token'));
    this.#namedTokens = Object.fromEntries(
      named.map(([name, token]) => [name, (token as { content?: string })?.content ?? token]),
    );
    const control = (tokenizer.added_tokens ?? []).filter(({ special }) => special);
    this.#controlTexts = control.map(({ content }) => content);
    this.#markupTexts = (tokenizer.added_tokens ?? [])
      .map(({ content }) => content)
      .filter((text) => /^[<[].+[>\]]$/.test(text));
    const text = config.text_config ?? config;
    this.contextTokens = text.max_position_embeddings ?? text.n_positions ?? Number.MAX_SAFE_INTEGER;

    const ending = this.#encode(afterProbe(this.#render([QUESTION, { role: 'assistant', content: PROBE }], false)));
    const endOfTurn = control.find(({ id }) => id === ending.find((token) => control.some(({ id }) => id === token)));
    if (!endOfTurn)
      throw new FatalError("The model's chat template ends a reply with no special token, so sampling could not stop.");
    this.endOfTurn = endOfTurn.id;
    this.#endOfTurnText = endOfTurn.content;
    this.stopTokens = [...new Set([endOfTurn.id].concat(generation?.eos_token_id ?? []))];
    this.#prompt = this.#render([QUESTION], true);
    this.#opensReasoning = this.#prompt.trimEnd().endsWith('<think>');
    const thought: Message = { role: 'assistant', content: '.', reasoning_content: PROBE };
    this.#writesReasoning = this.#render([QUESTION, thought], false).includes(PROBE);
    this.#knowsTools = this.#callsSurvive();
  }

  /** Whether the template shows the tools, and writes calls in a form that is read back. If not, they are spelled out. */
  #callsSurvive(): boolean {
    const tool: Tool = { type: 'function', function: { name: PROBE, description: '', parameters: { properties: {} } } };
    const tool_calls = [toolCall('call_0_0', 'a', { command: 'b' }), toolCall('call_0_1', 'd', { command: 'e' })];
    try {
      const readBack = this.parse(this.reply({ role: 'assistant', content: PROBE, tool_calls }), [tool], 0);
      return (
        this.#render([QUESTION], true, [tool]).includes(PROBE) && isDeepStrictEqual(readBack.tool_calls, tool_calls)
      );
    } catch {
      return false;
    }
  }

  /** The message that sampled tokens stand for. A reply that was cut off in its reasoning has no answer. */
  parse(tokens: number[], tools: Tool[] | undefined, turn: number): AssistantMessage {
    const text = this.decode(tokens.filter((token) => !this.stopTokens.includes(token)));
    return parseReply(this.#opensReasoning ? `<think>${text}` : text, tools, turn);
  }

  /** The first messages, up to where the model starts to write. */
  opening(messages: readonly Message[], tools: Tool[] | undefined): number[] {
    return this.#encode(this.#render(messages, true, tools));
  }

  /** What the model would have to sample to give this reply, through its end-of-turn token. */
  reply(message: AssistantMessage): number[] {
    // Data often has the reasoning in the content, and not every template looks for it there.
    const isInline = this.#writesReasoning && !message.reasoning_content && /^\s*<think>/.test(message.content);
    const text = this.#replyText(isInline ? withReasoningApart(message) : message);
    return [...this.#encode(text.slice(0, text.lastIndexOf(this.#endOfTurnText))), this.endOfTurn];
  }

  #replyText(message: AssistantMessage): string {
    const whole = this.#render([QUESTION, message], false);
    if (whole.startsWith(this.#prompt)) return whole.slice(this.#prompt.length);
    const { reasoning_content: reasoning, ...answer } = withReasoningApart(message);
    const bare = this.#render([QUESTION, answer], false);
    // A prompt that closes the reasoning leaves no room for a teacher's.
    if (bare.startsWith(this.#prompt)) return bare.slice(this.#prompt.length);
    // Some templates open the reasoning in a prompt, and write none in any finished turn.
    const header = this.#prompt.slice(0, this.#prompt.lastIndexOf('<think>'));
    if (this.#opensReasoning && bare.startsWith(header))
      return `${defuse(reasoning ?? '', this.#controlTexts)}\n</think>\n\n${bare.slice(header.length)}`;
    throw new FatalError("The model's chat template writes a reply differently from how it prompts for one.");
  }

  /** From just after a reply's end-of-turn token to where the model writes again. */
  answers(messages: readonly Message[]): number[] {
    const calls = messages.flatMap((message) =>
      message.role === 'tool' ? [toolCall(message.tool_call_id, 'tool', { PROBE })] : [],
    );
    const reply: Message = { role: 'assistant', content: PROBE, tool_calls: calls.length > 0 ? calls : undefined };
    // Tokens such as </tool_response> are not marked special, but a command's output must not write them either.
    const inert = messages.map((message) => ({ ...message, content: defuse(message.content, this.#markupTexts) }));
    const text = this.#render([QUESTION, reply, ...inert], true);
    const replyEnd = text.indexOf(this.#endOfTurnText, text.indexOf(PROBE));
    return this.#encode(text.slice(replyEnd + this.#endOfTurnText.length));
  }

  decode(tokens: number[]): string {
    const options = { skip_special_tokens: false, clean_up_tokenization_spaces: false };
    // Embeddings are often padded past the vocabulary, and a model can sample from the padding.
    const known = tokens.filter((token) => this.#tokenizer.id_to_token(token) !== undefined);
    return known.length > 0 ? this.#tokenizer.decode(known, options) : '';
  }

  #render(messages: readonly Message[], add_generation_prompt: boolean, tools?: Tool[]): string {
    const prepared = this.#knowsTools ? { messages, tools } : { messages: spellOutTools(messages, tools) };
    const inert = JSON.stringify({ ...prepared, messages: prepared.messages.map(forTemplate) }, (_, value) =>
      typeof value === 'string' ? defuse(value, this.#controlTexts) : value,
    );
    const variables = {
      ...this.#namedTokens,
      ...JSON.parse(inert),
      add_generation_prompt,
      // The small Qwen3.5 models would otherwise close the reasoning in the prompt, and learn none of a teacher's.
      enable_thinking: true,
      // Llama's templates would write today's date, and no key holds that.
      date_string: '26 Jul 2024',
    };
    try {
      return this.#template.render(variables);
    } catch (error) {
      throw new FatalError(`The model's chat template failed: ${messageOf(error)}`);
    }
  }

  #encode(text: string): number[] {
    return text.split(SPLIT).flatMap((piece) => this.#tokenizer.encode(piece, { add_special_tokens: false }).ids);
  }
}

const defuse = (text: string, tokens: string[]): string =>
  tokens.reduce((safe, token) => safe.replaceAll(token, () => token[0] + SPLIT + token.slice(1)), text);

const afterProbe = (text: string): string => text.slice(text.indexOf(PROBE) + PROBE.length);

function withReasoningApart(message: AssistantMessage): AssistantMessage {
  const { answer, reasoning = message.reasoning_content } = splitReasoning(message.content);
  return { ...message, content: answer, reasoning_content: reasoning };
}

/** Templates take a call's arguments as an object, where the chat API has JSON text. */
export function forTemplate(message: Message): object {
  if (message.role !== 'assistant') return message;
  const tool_calls = message.tool_calls?.map((call) => ({
    ...call,
    function: { name: call.function.name, arguments: parseObject(call.function.arguments) },
  }));
  return { ...message, tool_calls };
}
