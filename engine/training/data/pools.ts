import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { conversationsOf, type Episode, scoreOf, type Transcript } from '../../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../../async.ts';
import { FatalError } from '../../errors.ts';
import { keyOf } from '../../hash.ts';
import { rememberedDigest } from '../../hosts/digests.ts';
import { downloadSnapshot } from '../../hub/download.ts';
import type { HubSnapshot } from '../../hub/snapshot.ts';
import { jsonLine, readJsonLines, writeJsonLines } from '../../json-lines.ts';
import { displayPath } from '../../recipe/yaml-file.ts';
import type { EpisodeEntry } from '../../stages/stage.ts';
import { itemRef, type Ref, type Store } from '../../store/store.ts';
import { demonstrationsIn } from './files.ts';
import type { Demonstration, Facts } from './rows.ts';
import type { LocalFile } from './sources.ts';

/** Raise it when the same file would give different rows. */
const VERSION = 1;

/** The episodes of one source. Their text stays on disk until `read` asks for one. */
export interface Pool {
  /** In the order of their indexes. */
  facts(): AsyncIterable<Facts>;
  /** After `facts`. A task with several steps has a conversation for each. */
  read(index: number): Promise<Demonstration[]>;
}

export function stagePool(entries: EpisodeEntry[], store: Store): Pool {
  return {
    async *facts() {
      yield* await mapLimit(entries, FILES_AT_ONCE, async ({ ref, digest }) => {
        const { steps, saw_solution, outcome, stop } = await store.read<Episode>(ref, 'episode.json');
        return { turns: saw_solution ? 0 : steps, reward: scoreOf(outcome), stop, task: digest };
      });
    },
    async read(index) {
      const transcript = await store.read<Transcript>((entries[index] as EpisodeEntry).ref, 'transcript.json');
      return conversationsOf(transcript).map((messages) => ({ messages, tools: transcript.tools }));
    },
  };
}

export async function localPool(files: LocalFile[], store: Store, signal: AbortSignal): Promise<Pool> {
  const shards = await mapLimit(files, 1, ({ path, digest }) =>
    storeShard(store, digest, signal, async function* () {
      yield* demonstrationsIn(path, displayPath(path));
      if ((await rememberedDigest(path)) === digest) return;
      throw new FatalError(`${path} changed after the run started. Run again to use the new rows.`);
    }),
  );
  return shardPool(shards, store);
}

export async function hubPool(snapshot: HubSnapshot, store: Store, signal: AbortSignal): Promise<Pool> {
  const shards = await mapLimit(snapshot.files, 1, (file) =>
    storeShard(store, file.oid, signal, async function* () {
      const folder = await downloadSnapshot({ ...snapshot, files: [file] }, signal);
      yield* demonstrationsIn(join(folder, file.path), `${snapshot.repo}/${file.path}`);
    }),
  );
  return shardPool(shards, store);
}

/** `end` is the offset of the byte after the row. */
type IndexEntry = Facts & { end: number };

/** Copies a file's rows into the store in one form, with an index, so that any row is one read away. */
async function storeShard(
  store: Store,
  digest: string,
  signal: AbortSignal,
  rows: () => AsyncIterable<[Demonstration, Facts]>,
): Promise<Ref> {
  const ref = itemRef('demonstrations', keyOf({ VERSION, digest }));
  if (await store.has(ref)) return ref;
  await store.commit(ref, async (draft) => {
    await using file = await open(join(draft, 'rows.jsonl'), 'w');
    let end = 0;
    async function* index(): AsyncGenerator<IndexEntry> {
      for await (const [demonstration, facts] of rows()) {
        signal.throwIfAborted();
        const line = Buffer.from(jsonLine(demonstration));
        await file.appendFile(line);
        end += line.length;
        // Some datasets hold the whole instruction under `task`.
        yield { ...facts, task: facts.task && keyOf([facts.task]), end };
      }
    }
    await writeJsonLines(join(draft, 'index.jsonl'), index());
    await file.sync();
  });
  return ref;
}

function shardPool(refs: Ref[], store: Store): Pool {
  const shards: { ref: Ref; first: number; ends: number[] }[] = [];
  return {
    async *facts() {
      let first = 0;
      for (const ref of refs) {
        const ends: number[] = [];
        shards.push({ ref, first, ends });
        for await (const entry of readJsonLines<IndexEntry>(store.path(ref, 'index.jsonl'))) {
          ends.push(entry.end);
          yield entry;
        }
        first += ends.length;
      }
    },
    async read(index) {
      const { ref, first, ends } = shards.findLast(({ first }) => first <= index) as (typeof shards)[number];
      const [start = 0, end = 0] = [ends[index - first - 1], ends[index - first]];
      await using file = await open(store.path(ref, 'rows.jsonl'));
      const { buffer } = await file.read(Buffer.alloc(end - start), 0, end - start, start);
      return [JSON.parse(String(buffer))];
    },
  };
}
