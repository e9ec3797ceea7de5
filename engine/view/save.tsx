import { once } from '../collections.ts';
import { keyOf } from '../hash.ts';
import { FILTERS, href, parseAddress } from './address.ts';
import { counted, moment } from './parts/basics.tsx';
import { pageAt, Screen, toDocument, toHtml } from './render.tsx';
import type { RunEntry } from './run.ts';
import { NotFound } from './visit.ts';

/** In text a quote is escaped, so this finds only the pages' own links. */
const LINK = / href="(\/[^"]*)"/g;
const addressIn = (attribute: string) => attribute.replaceAll('&amp;', '&');
const anchorOf = (address: string) => keyOf([address]).slice(0, 12);

/** The style, the head and the note at the foot. */
const FRAME_BYTES = 16_000;

export interface Report {
  html: string;
  pages: number;
  /** Says what is missing, if anything is. */
  omission?: string;
}

/** How much later than the page that links to it a page is saved. */
function delayOf(address: string, from: string): number {
  const [{ page, query }, source] = [parseAddress(address), parseAddress(from)];
  const filters = FILTERS.filter((key) => query[key]).join();
  if (page === 'episode') return source.query.flagged ? 1 : 2;
  if (query.page) return query.flagged ? 1 : 2;
  if (page === 'episodes' && filters === 'flagged') return 0;
  if (page === 'episodes' && filters === 'outcome') return 1;
  if (filters || query.show) return 4;
  return query.against && source.page === 'compare' ? 2 : 0;
}

/** Thousands of pages ask a run the same questions, and all should get the same answers. */
const frozen = (run: RunEntry): RunEntry => ({
  ...run,
  stages: once(async () => (await run.stages()).map((stage) => ({ ...stage, sets: once(stage.sets) }))),
});

/** The pages that links lead to from the list of runs, the most telling first, for as long as they fit. */
async function crawl(runs: RunEntry[], maxBytes: number) {
  const screens = new Map<string, string>();
  const first = runs.length === 1 ? href('run', { run: runs[0]?.id }) : href('runs');
  const queues = [new Set([first])];
  let bytes = FRAME_BYTES;
  // Both loops also reach what is added while they run.
  for (const [rank, queue = []] of queues.entries()) {
    for (const address of queue) {
      if (screens.has(address)) continue;
      const page = await pageAt(address, runs, true).catch((error) => {
        if (error instanceof NotFound) return { body: <p>{error.message}</p> };
        throw error;
      });
      const html = toHtml(
        <article id={anchorOf(address)}>
          <Screen {...page} />
        </article>,
      );
      bytes += Buffer.byteLength(html.replace(LINK, ` href="#${anchorOf(first)}"`));
      if (bytes > maxBytes) return { screens, isWhole: false };
      screens.set(address, html);
      for (const [, attribute = ''] of html.matchAll(LINK)) {
        const target = addressIn(attribute);
        if (screens.has(target)) continue;
        const later = rank + delayOf(target, address);
        queues[later] = (queues[later] ?? new Set()).add(target);
      }
    }
  }
  return { screens, isWhole: true };
}

/** The same pages in one file that needs no server and no script: the address's fragment chooses which is shown. */
export async function toReport(runs: RunEntry[], max_mb: number): Promise<Report> {
  const { screens, isWhole } = await crawl(runs.map(frozen), max_mb * 1e6);
  const transcripts = [...screens.keys()].filter((address) => parseAddress(address).page === 'episode').length;
  const omission = isWhole
    ? undefined
    : `It stops at ${max_mb} MB, with ${counted(transcripts, 'transcript')}. A grey link is to a page that was left out.`;
  const linked = [...screens.values()].map((html) =>
    html.replace(LINK, (_, attribute: string) =>
      screens.has(addressIn(attribute)) ? ` href="#${anchorOf(addressIn(attribute))}"` : '',
    ),
  );
  const foot = (
    <footer>
      This report was saved on {moment(new Date())}. {omission}
    </footer>
  );
  const title = [...new Set(runs.map(({ name }) => name))].join(', ').slice(0, 200);
  return { html: toDocument(title, linked.join('') + toHtml(foot)), pages: screens.size, omission };
}
