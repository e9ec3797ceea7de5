import type { ServedModel } from '../../schemas/models.ts';
import { LabelPrompt } from '../../schemas/stages/analyze.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';
import type { Lost } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { distinctBy, lookup, once } from '../collections.ts';
import { messageOf, Outage, UsageError } from '../errors.ts';
import { readBlocks, Unreadable } from '../generation/reply.ts';
import { keyOf } from '../hash.ts';
import { costOf, totalUsage } from '../models/cost.ts';
import type { Message, Usage } from '../models/model.ts';
import { suggest } from '../recipe/faults.ts';
import type { Scope } from '../recipe/scope.ts';
import { validated } from '../recipe/validate.ts';
import { findYaml, readYaml } from '../recipe/yaml-file.ts';
import { describeLosses, type StageContext, type Work } from '../stages/stage.ts';
import { itemRef, type Ref } from '../store/store.ts';
import { summarizeTask } from '../tasks/define.ts';
import { contentOf } from '../tasks/files.ts';
import { taskFiles } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import { template } from '../text.ts';
import type { Vocabulary } from './vocabulary.ts';

const VERSION = 1;

// How much of a task the model sees. The instruction's and the verifier's limits are TMax's.
const MAX_CHARS = { instruction: 2000, dockerfile: 800, verifier: 800 };
const REPLIES = 2;

export interface Labelling {
  model: ServedModel;
  /** The corpora to label. */
  tasks: string[];
  axes: { name: string; choices: Vocabulary[string] }[];
  prompt: string;
  max_tokens: number;
}

/** `labels` is empty if no reply could be read. */
interface Labelled {
  labels: Record<string, string>;
  replies: string[];
  usage: Usage;
}

export async function resolveLabelling(
  given: NonNullable<StageSettings<'analyze'>['label']>,
  corpora: string[],
  vocabulary: Vocabulary,
  scope: Scope,
): Promise<Labelling> {
  const among = (key: string, names: string | string[], accepted: string[], where: string) =>
    scope.resolve(['label', key], () => {
      const stray = [names].flat().find((name) => !accepted.includes(name));
      if (stray !== undefined) throw new UsageError(`"${stray}" is not ${where}; ${suggest(stray, accepted)}`);
      return [names].flat();
    });
  const model = await scope.model(['label', 'model'], given.model);
  if (model && model.provider !== 'openai')
    await scope.fault(['label', 'model'], `"${given.model}" must have the provider openai`);
  const names = (await among('axes', given.axes, Object.keys(vocabulary), 'an axis of the mix')) ?? [];
  const axes = names.map((name) => ({ name, choices: lookup(vocabulary, name) ?? [] }));
  const prompt = await scope.resolve(['label', 'prompt'], async (folder) => {
    const { prompt } = validated(LabelPrompt, await readYaml(await findYaml(given.prompt, folder, 'prompts')));
    try {
      template(prompt)({ axes, instruction: '', dockerfile: '', verifier: '' });
    } catch (error) {
      throw new UsageError(messageOf(error));
    }
    return prompt;
  });
  const tasks = await among('tasks', given.tasks ?? corpora, corpora, "one of this stage's tasks");
  return { model: model as ServedModel, tasks, axes, prompt, max_tokens: given.max_tokens };
}

/** A model's labels for some corpora. Each task's are one item. */
export class Labels {
  readonly identity: object;
  readonly #settings: Labelling;
  readonly #context: StageContext;
  readonly #items: () => { ref: Ref; task: TaskRef }[];

  constructor(settings: Labelling, context: StageContext) {
    const { model, revision, extra_body, price } = settings.model;
    const { axes, prompt, max_tokens, tasks: corpora } = settings;
    const key = keyOf({
      VERSION,
      model,
      revision,
      extra_body,
      axes,
      prompt,
      max_tokens,
      generation: context.generation,
    });
    this.identity = { key, corpora, price };
    this.#settings = settings;
    this.#context = context;
    this.#items = once(() => {
      const given = corpora.flatMap((stage) => context.input(stage).tasks ?? []);
      const tasks = distinctBy(given, ({ digest }) => digest);
      return tasks.map((task) => ({ ref: `${itemRef('labels', keyOf([key, task.digest]))}.json`, task }));
    });
  }

  work(): Work {
    const items = this.#items();
    return {
      resource: 'containers',
      unit: 'labels',
      items: items.map(({ ref }) => ref),
      perform: async (indexes, work) => {
        for (const { ref, task } of indexes.flatMap((index) => items[index] ?? [])) {
          try {
            await this.#context.store.commitJson(ref, await this.#label(task, work.signal));
            work.emit({ event: 'item', task: task.name, item: ref });
          } catch (error) {
            if (!(error instanceof Outage)) throw error;
            await work.recordLost(ref, { kind: 'lost', cause: error.source, detail: error.message });
          }
        }
      },
    };
  }

  async gather(lost: (item: Ref) => Promise<Lost>) {
    const byDigest = new Map<string, Labelled['labels']>();
    const usages: Usage[] = [];
    const losses = await mapLimit(this.#items(), FILES_AT_ONCE, async ({ ref, task }) => {
      const item = await this.#context.store.find<Labelled>(ref);
      if (!item) return [{ task: task.name, outcome: await lost(ref) }];
      if (Object.keys(item.labels).length > 0) byDigest.set(task.digest, item.labels);
      usages.push(item.usage);
      return [];
    });
    const { model, price } = this.#settings.model;
    const usage = totalUsage(usages);
    const counts = { labelled: byDigest.size, unreadable: usages.length - byDigest.size, lost: losses.flat().length };
    return {
      byDigest,
      losses: describeLosses(losses.flat()),
      summary: { model, ...counts, usage, cost_usd: costOf(usage, price) },
    };
  }

  readonly #chat = once(async () => (await import('../models/chat-model.ts')).chatModel(this.#settings.model));

  async #label(task: TaskRef, signal: AbortSignal): Promise<Labelled> {
    const { axes, prompt, max_tokens } = this.#settings;
    const sampling = { temperature: 0, top_p: 1, max_tokens, max_context_tokens: Number.POSITIVE_INFINITY, seed: 0 };
    const conversation = (await this.#chat())(undefined, sampling);
    const messages: Message[] = [
      { role: 'user', content: template(prompt)({ axes, ...(await this.#excerpts(task)) }) },
    ];
    const replies: string[] = [];
    const usages: Usage[] = [];
    let labels = {};
    while (replies.length < REPLIES) {
      const reply = await conversation.reply(messages, signal);
      if (typeof reply === 'string') break;
      replies.push(reply.message.content);
      usages.push(reply.usage);
      try {
        labels = readLabels(reply.message.content, axes);
        break;
      } catch (error) {
        if (!(error instanceof Unreadable)) throw error;
        messages.push(reply.message, { role: 'user', content: `${error.message} Write all the values again.` });
      }
    }
    return { labels, replies, usage: totalUsage(usages) };
  }

  async #excerpts(task: TaskRef): Promise<Record<keyof typeof MAX_CHARS, string>> {
    const files = await taskFiles(this.#context.store, task);
    const firstOf = (...patterns: RegExp[]) => {
      const [file] = patterns.flatMap((pattern) => files.filter(({ path }) => pattern.test(path)));
      return file?.type === 'text' || file?.type === 'file' ? contentOf(file).toString() : '';
    };
    const cut = (text: string, limit: number) => text.slice(0, limit).toWellFormed();
    return {
      instruction: cut(summarizeTask(files).instruction, MAX_CHARS.instruction),
      dockerfile: cut(firstOf(/^environment\/Dockerfile$/), MAX_CHARS.dockerfile),
      verifier: cut(
        firstOf(/^tests\/test_(final_state|outputs)\.py$/, /^tests\/check\.sh$/, /tests\/test\.sh$/),
        MAX_CHARS.verifier,
      ),
    };
  }
}

/** Only a listed value counts, so neither a task nor the model can put text of its own on an axis. */
function readLabels(reply: string, axes: Labelling['axes']): Record<string, string> {
  const blocks = readBlocks(
    reply,
    axes.map(({ name }) => name),
  );
  const plainly = (text: string) => text.toLowerCase().replace(/[\s_`"*-]+/g, '');
  return Object.fromEntries(
    axes.map(({ name, choices }) => {
      const choice = choices.find(({ value }) => plainly(value) === plainly(lookup(blocks, name) ?? ''));
      if (!choice) throw new Unreadable(`<${name}> must hold one of the values listed for it.`);
      return [name, choice.value];
    }),
  );
}
