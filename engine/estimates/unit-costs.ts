import { readdir, readFile, stat } from 'node:fs/promises';
import type { Episode } from '../agent/outcome.ts';
import type { ResolvedSolver } from '../agent/solver.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { mean, once, sum } from '../collections.ts';
import type { Writer } from '../generation/writer.ts';
import { stepsOf, type WritingRecord } from '../generation/writing.ts';
import { totalUsage } from '../models/cost.ts';
import type { Usage } from '../models/model.ts';
import type { Weights } from '../models/weights.ts';
import { isScored } from '../report/stage-result.ts';
import { readManifest } from '../runs/stage-job.ts';
import type { Ref, Store } from '../store/store.ts';

/** What one item takes. */
export interface UnitCost extends Usage {
  calls: number;
  disk_bytes: number;
  /** How many stored items it is the mean of. Left out if it is assumed. */
  measured?: number;
}

const MAX_MEASURED = 200;
const RECENT_STAGES = 20;
const BYTES_PER_TOKEN = 4;
/** An episode's folder and its two files, however short. */
const EPISODE_BYTES = 12_000;
/** In a folder, where each file takes a whole block, and in a pack. */
export const TASK_BYTES = { folder: 64_000, packed: 20_000 };

export const onDisk = (disk_bytes: number): UnitCost => ({
  calls: 0,
  prompt_tokens: 0,
  completion_tokens: 0,
  disk_bytes,
});

export const LABEL: UnitCost = { calls: 1, prompt_tokens: 1500, completion_tokens: 100, disk_bytes: 4096 };

/** TMax's paper measures about 16 turns and 120,000 tokens for an episode on its tasks, which these add up to. */
const TURN = { count: 16, first_prompt: 1500, reply: 400, observation: 330 };

export function assumedEpisode(solver: ResolvedSolver): UnitCost {
  if (solver.player !== 'model') return onDisk(EPISODE_BYTES);
  const calls = Math.min(TURN.count, solver.limits.max_steps);
  const reply = Math.min(TURN.reply, solver.sampling.max_tokens);
  const growth = reply + TURN.observation;
  return {
    calls,
    // Every call sends the whole conversation again.
    prompt_tokens: calls * TURN.first_prompt + (growth * calls * (calls - 1)) / 2,
    completion_tokens: calls * reply,
    disk_bytes: EPISODE_BYTES + BYTES_PER_TOKEN * (TURN.first_prompt + calls * growth),
  };
}

/** TMax's own figures: the mean call of its four steps, and the share of attempts that get through all of them. */
const WRITING = { prompt_tokens: 3500, completion_tokens: 1750, survival: 0.455 };

export function assumedTask({ method, max_tokens, max_attempts }: Writer): UnitCost {
  const calls = stepsOf(method).length * Math.min(1 / WRITING.survival, max_attempts * (1 + method.max_repairs));
  return writing(calls, {
    prompt_tokens: calls * WRITING.prompt_tokens,
    completion_tokens: calls * Math.min(WRITING.completion_tokens, max_tokens),
  });
}

/** Every request and reply is stored, and so is each draft that is built. */
const writing = (calls: number, { prompt_tokens, completion_tokens }: Usage): UnitCost => ({
  ...{ calls, prompt_tokens, completion_tokens },
  disk_bytes: calls * TASK_BYTES.folder + BYTES_PER_TOKEN * (prompt_tokens + completion_tokens),
});

export const measuredEpisode = (store: Store, refs: Ref[]) =>
  meanOver(refs, async (ref) => {
    const { steps, usage } = await store.read<Episode>(ref, 'episode.json');
    const { size } = await stat(store.path(ref, 'transcript.json'));
    return { calls: steps, ...usage, disk_bytes: EPISODE_BYTES + size };
  });

/** A kept task bears the cost of the failed attempts before it. */
export const measuredTask = (store: Store, slots: Ref[]) =>
  meanOver(slots, async (ref) => {
    const { attempts } = await store.read<{ attempts: WritingRecord[] }>(ref);
    const usages = attempts.flatMap(({ replies }) => replies.map(({ usage }) => usage));
    return writing(usages.length, totalUsage(usages));
  });

/** Undefined with nothing to measure, or from a server that counts no tokens. */
async function meanOver(refs: Ref[], measure: (ref: Ref) => Promise<UnitCost>): Promise<UnitCost | undefined> {
  const size = Math.min(refs.length, MAX_MEASURED);
  const spread = Array.from({ length: size }, (_, at) => refs[Math.floor((at * refs.length) / size)] as Ref);
  const costs = await mapLimit(spread, FILES_AT_ONCE, measure);
  const of = (kind: keyof UnitCost) => mean(costs.map((cost) => cost[kind] ?? 0));
  if (of('prompt_tokens') === 0) return undefined;
  return {
    calls: of('calls'),
    prompt_tokens: of('prompt_tokens'),
    completion_tokens: of('completion_tokens'),
    disk_bytes: of('disk_bytes'),
    measured: size,
  };
}

/** Finds the episodes of the newest stage in the store that a model played with a harness, such as a pilot's. */
export function earlierEpisodes(store: Store): (model: string, harness: string) => Promise<Ref[]> {
  const recent = once(async () => {
    const names = await store.list('stages');
    const refs = names.filter((name) => /^(solve|evaluate)-/.test(name)).map((name) => `stages/${name}`);
    const dated = await mapLimit(refs, FILES_AT_ONCE, async (ref) => ({
      ref,
      time: (await stat(store.path(ref))).mtimeMs,
    }));
    const newest = dated.sort((a, b) => b.time - a.time).slice(0, RECENT_STAGES);
    return newest.map(({ ref }) => once(() => readManifest(store, ref)));
  });
  return async (model, harness) => {
    for (const read of await recent()) {
      const manifest = await read();
      if (!isScored(manifest)) continue;
      const entrants = manifest.entrants.filter(({ player }) => player.model === model && player.harness === harness);
      const played = manifest.episodes.filter(
        (episode) =>
          episode.usage && entrants.some((each) => each.model === episode.model && each.suite === episode.suite),
      );
      if (played.length > 0) return played.map(({ ref }) => ref);
    }
    return [];
  };
}

/** From the size of the weights. On the Hub they are taken to be of 16 bits, since only a download would tell. */
export async function parametersOf(weights: Weights): Promise<number> {
  const isTensors = (path: string) => path.endsWith('.safetensors');
  if ('hub' in weights) return sum(weights.hub.files.map(({ path, size }) => (isTensors(path) ? size : 0))) / 2;
  const { folder } = weights;
  const sizes = (await readdir(folder)).filter(isTensors).map(async (name) => (await stat(`${folder}/${name}`)).size);
  const isFloat32 = /dtype":\s*"float32"/.test(await readFile(`${folder}/config.json`, 'utf8'));
  return sum(await Promise.all(sizes)) / (isFloat32 ? 4 : 2);
}
