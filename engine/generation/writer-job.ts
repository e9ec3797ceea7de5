import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { once, range } from '../collections.ts';
import { Outage } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { checkCounted, costOf } from '../models/cost.ts';
import type { Message } from '../models/model.ts';
import { knownByName } from '../models/source.ts';
import { type Job, type StageContext, sandboxIdentity, type WorkContext } from '../stages/stage.ts';
import { Ledger } from '../store/ledger.ts';
import { itemRef, type Ref } from '../store/store.ts';
import { saveTask } from '../tasks/library.ts';
import { type Commission, type Draft, toTaskFiles } from './draft.ts';
import { type WrittenTask, withFeedback } from './feedback.ts';
import { funnel } from './funnel.ts';
import { FLAWS } from './gates.ts';
import { Inspector } from './inspector.ts';
import { sampler } from './sampler.ts';
import { gatherSlots, type Slot, slotName, slotWork } from './slots.ts';
import { commissionFor, type Writer } from './writer.ts';
import { type Memory, type StoredReply, stepsOf, type WritingRecord, writeTask } from './writing.ts';

/** Raise it when the same replies would give a different task or finding. */
const VERSION = 1;

interface WrittenSlot extends Slot {
  index: number;
  commission: Commission;
}

/** The item of a slot that has its task. */
interface Filled {
  digest: string;
  attempts: WritingRecord[];
}

/** Ends a replay where the store's answers do. */
class NotStored extends Error {}

/**
 * Each task to keep is a slot with its own axes. A failed attempt is followed by another on the same axes, so the
 * mix is kept however uneven the losses are.
 */
export function writerJob(writer: Writer, context: StageContext): Job {
  const { store, seed, generation } = context;
  const { model, count, method, max_tokens, max_attempts, max_cost_usd } = writer;
  const { taxonomy, image, base_image, agent_timeout_s } = writer;
  const mix = withFeedback(taxonomy.mix, writer.feedback, context.input);
  const { model: name, revision, extra_body, price } = model;
  // With feedback, many draws equal those of the corpus that gave it, and they must not bring back its tasks.
  const author = keyOf({ name, revision, extra_body, max_tokens, seed, generation, mix: writer.feedback && mix });
  const ledger = new Ledger(store.path(itemRef('spending', keyOf({ author, mix }))));
  const sandbox = sandboxIdentity(context.sandbox);
  const baseChecks = new Map<string, Promise<void>>();
  const chat = once(async () => (await import('../models/chat-model.ts')).chatModel(model));
  const jsonRef = (kind: string, ...key: unknown[]) => `${itemRef(kind, keyOf(key))}.json`;

  const shared = keyOf({ VERSION, author, method, scaffold: writer.scaffold, sandbox });
  const slots = once(() => {
    const draw = sampler(mix);
    return range(count).map((index): WrittenSlot => {
      const commission = commissionFor(draw(seed, index), writer);
      const { domain } = commission.axes;
      const ref = jsonRef('generated', shared, index, { ...commission, scaffold: undefined });
      return { ref, name: slotName(typeof domain === 'string' ? domain : 'task', index), index, commission };
    });
  });

  /** Reads back what was committed, since another worker's commit may have come first. */
  async function stored<T>(ref: Ref, make: () => Promise<T>): Promise<T> {
    const known = await store.find<T>(ref);
    if (known) return known;
    await store.commitJson(ref, await make());
    return store.read<T>(ref);
  }

  async function request(messages: Message[], temperature: number, signal: AbortSignal, isProven: boolean) {
    if (max_cost_usd && (await ledger.total()) >= max_cost_usd)
      throw new Outage('task', `The budget of $${max_cost_usd} is spent. Raise max_cost_usd to go on.`);
    const sampling = { temperature, top_p: 1, max_tokens, max_context_tokens: Number.POSITIVE_INFINITY, seed };
    const reply = await (await chat())(undefined, sampling)
      .reply(messages, signal)
      .catch(async (error) => {
        // Until the server has accepted a request, a refusal more likely means bad settings than a bad task.
        if (isProven && error instanceof (await import('../models/api.ts')).Refusal) return 'request_refused' as const;
        throw error;
      });
    if (typeof reply === 'string') return { usage: { prompt_tokens: 0, completion_tokens: 0 } };
    if (max_cost_usd) checkCounted(reply.usage);
    if (price) await ledger.add(costOf(reply.usage, price) ?? 0);
    return { text: reply.message.content, usage: reply.usage };
  }

  /** Without `work`, it only replays what the store holds. `attempts` grows as it goes. */
  async function write(
    { index, commission }: WrittenSlot,
    attempts: WritingRecord[],
    work?: WorkContext,
  ): Promise<Draft | undefined> {
    const ready = once(async () => {
      if (!work) throw new NotStored();
      const inspector = new Inspector(commission, store, work);
      // Before the first request too: a host that cannot build must not spend.
      await inspector.prepareBase(baseChecks);
      return { inspector, signal: work.signal };
    });
    const commissioned = keyOf({ commission, sandbox });
    for (let number = 1; number <= max_attempts; number++) {
      const key = [author, index, number];
      const memory: Memory = {
        ask(messages, temperature) {
          const ref = jsonRef('replies', key, messages, temperature);
          return stored<StoredReply>(ref, async () => {
            const isProven = attempts.some(({ replies }) => replies.length > 0);
            return { ref, messages, ...(await request(messages, temperature, (await ready()).signal, isProven)) };
          });
        },
        inspect: (question, run) =>
          stored(jsonRef('findings', VERSION, key, commissioned, question), async () => run((await ready()).inspector)),
      };
      const attempt: WritingRecord = { replies: [], passed: [], gates: {} };
      attempts.push(attempt);
      const draft = await writeTask(commission, method, memory, attempt);
      if (draft) return draft;
    }
    return undefined;
  }

  async function fill(slot: WrittenSlot, work: WorkContext): Promise<Filled> {
    const attempts: WritingRecord[] = [];
    const draft = await write(slot, attempts, work);
    if (draft) return { digest: await saveTask(store, toTaskFiles(draft, slot.commission)), attempts };
    const reason = FLAWS[attempts.at(-1)?.dropped ?? 'unreadable_reply'];
    throw new Outage('task', `No sound task within max_attempts (${max_attempts}). In the last, ${reason}.`);
  }

  async function replay(slot: WrittenSlot): Promise<WritingRecord[]> {
    const attempts: WritingRecord[] = [];
    await write(slot, attempts).catch((error) => error instanceof NotStored || Promise.reject(error));
    return attempts.filter(({ replies }) => replies.length > 0);
  }

  return {
    // What the slots are drawn from, since drawing 15,000 of them takes a second.
    identity: { shared, mix, count, taxonomy, image, base_image, agent_timeout_s, price },
    size: { unit: 'tasks', total: count, folder: 'generated' },
    reuseCaveat: knownByName(model),
    work: () => [slotWork(slots(), store, fill)],
    async finish(lost) {
      const { filled, missing, result } = await gatherSlots<WrittenSlot, Filled>(slots(), store, lost);
      const unfinished = await mapLimit(missing, FILES_AT_ONCE, replay);
      const attempts = [...filled.map((slot) => slot.attempts), ...unfinished].flat();
      const steps = stepsOf(method).map((step) => step.name);
      const tasks = filled.map(({ name, digest, ref, commission, attempts }): WrittenTask => {
        const axes = Object.keys(mix.axes).map((axis) => [axis, commission.axes[axis]]);
        const gates = Object.keys(attempts.at(-1)?.gates ?? {});
        return { name, digest, axes: Object.fromEntries(axes), gates, record: ref };
      });
      const drops = missing.map(({ name, commission }, at) => ({
        name,
        axes: commission.axes,
        attempts: unfinished[at],
      }));
      const metrics = { ...result.metrics, ...funnel(attempts, steps, tasks.length, price) };
      return { ...result, tasks, metrics, ...(drops.length > 0 && { unfilled: drops }) };
    },
  };
}
