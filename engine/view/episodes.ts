import type { Transcript } from '../agent/outcome.ts';
import { mapLimit, within } from '../async.ts';
import type { ScoredEpisode } from '../report/metrics.ts';
import { type Glance, glanceAt } from './transcript.ts';

/** Few, so that a page that is asked for meanwhile does not wait behind them. */
const SCANNED_AT_ONCE = 4;

export interface ListedEpisode extends ScoredEpisode {
  id: string;
  /** Of its task, where that is recorded. */
  digest?: string;
  /** Of training. */
  step?: number;
  /** Undefined until its transcript has been read. Null if it has none. */
  glance?: Glance | null;
}

/** Reading every transcript can take minutes, so it goes on in the background while pages show what is known. */
export interface Episodes {
  /** Those known so far. All of one training step are read for it. */
  list(step?: number): Promise<ListedEpisode[]>;
  /** Reads on, waits for that at most `patience_s`, and gives the share that has been read. */
  scan(patience_s: number): Promise<number>;
  find(id: string): Promise<ListedEpisode | undefined>;
  /** Sets the episode's `glance` too. */
  transcript(episode: ListedEpisode): Promise<Transcript | undefined>;
}

type ReadTranscript<E> = (episode: E) => Promise<Transcript | undefined>;

/** Runs one pass at a time over what is unread. */
function scanner<T>(all: () => Promise<T[]>, isRead: (item: T) => boolean, read: (item: T) => Promise<unknown>) {
  let pass: Promise<unknown> | undefined;
  return async (patience_s: number): Promise<number> => {
    const items = await all();
    const unread = () => items.filter((item) => !isRead(item));
    pass ??= mapLimit(unread(), SCANNED_AT_ONCE, read).finally(() => {
      pass = undefined;
    });
    await within(patience_s, pass);
    return 1 - unread().length / (items.length || 1);
  };
}

/** Episodes that are listed somewhere, as in a manifest, so that only their flags need a scan. */
export function indexedEpisodes<E extends ListedEpisode>(list: () => Promise<E[]>, read: ReadTranscript<E>): Episodes {
  async function transcript(episode: E) {
    const found = await read(episode);
    episode.glance = glanceAt(found?.messages ?? []);
    return found;
  }
  return {
    list,
    transcript,
    scan: scanner(
      list,
      ({ glance }) => glance !== undefined,
      // The scan would otherwise hold every transcript until its end.
      async (episode) => void (await transcript(episode)),
    ),
    find: async (id) => (await list()).find((episode) => episode.id === id),
  };
}

/** A file or folder of episodes. The id of each is the part's name, or starts with that and a colon. */
export interface Part {
  name: string;
  step?: number;
}

/** Episodes that are known only once their part has been read. More parts may appear. */
export function scannedEpisodes(
  parts: () => Promise<Part[]>,
  readPart: (part: Part) => Promise<ListedEpisode[]>,
  transcript: ReadTranscript<ListedEpisode>,
): Episodes {
  const known = new Map<string, ListedEpisode[]>();
  async function read(part: Part) {
    if (!known.has(part.name)) known.set(part.name, await readPart(part));
    return known.get(part.name) ?? [];
  }
  return {
    transcript,
    scan: scanner(parts, ({ name }) => known.has(name), read),
    async list(step) {
      const all = await parts();
      if (step === undefined) return all.flatMap(({ name }) => known.get(name) ?? []);
      return (await Promise.all(all.filter((part) => part.step === step).map(read))).flat();
    },
    async find(id) {
      const [name] = id.split(':');
      const part = (await parts()).find((each) => each.name === name);
      return part && (await read(part)).find((episode) => episode.id === id);
    },
  };
}
