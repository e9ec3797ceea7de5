import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { VNode } from 'preact';
import { renderToString } from 'preact-render-to-string';
import { lookup } from '../collections.ts';
import { packagePath } from '../paths.ts';
import { href, type PageName, parseAddress } from './address.ts';
import { comparePage } from './pages/compare.tsx';
import { episodePage } from './pages/episode.tsx';
import { episodesPage } from './pages/episodes.tsx';
import { lineagePage } from './pages/lineage.tsx';
import { runPage } from './pages/run.tsx';
import { runsPage } from './pages/runs.tsx';
import { stagePage } from './pages/stage.tsx';
import { taskPage } from './pages/task.tsx';
import type { RunEntry } from './run.ts';
import { found, type Page, queryOf, type Visit } from './visit.ts';

const PAGES: Record<PageName, (visit: Visit) => Promise<Page>> = {
  runs: runsPage,
  run: runPage,
  stage: stagePage,
  task: taskPage,
  episodes: episodesPage,
  episode: episodePage,
  lineage: lineagePage,
  compare: comparePage,
};

const STYLE = readFileSync(packagePath('dist', 'view.css'), 'utf8');

/** The pages have no script and load nothing, so markup that got past escaping still could not run or call out. */
export const POLICY = [
  "default-src 'none'",
  `style-src 'sha256-${hash('sha256', STYLE, 'base64')}'`,
  "form-action 'self'",
  "base-uri 'none'",
].join('; ');

export function pageAt(address: string, runs: RunEntry[], is_saved: boolean): Promise<Page> {
  const { page, query } = parseAddress(address);
  return found(lookup(PAGES, page), 'page', page)({ query, runs, is_saved });
}

/** A browser hides control characters, and obeys those that reorder text. Here each is shown. */
const UNSEEN = /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu;

function visible(character: string): string {
  const code = character.charCodeAt(0);
  return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, '0')}`;
}

export const toHtml = (node: VNode): string => renderToString(node).replaceAll('\r\n', '\n').replace(UNSEEN, visible);

export function Screen({ place, body }: Pick<Page, 'place' | 'body'>) {
  const { run, stage, set } = place ?? {};
  return (
    <>
      <header>
        <a href={href('runs')}>
          <b>tmax</b>
        </a>
        {run && <a href={href('run', queryOf({ run }))}>{run.name}</a>}
        {run && stage && <a href={href('stage', queryOf({ run, stage }))}>{stage.name}</a>}
        {run && set && <a href={href('episodes', queryOf({ run, stage, set }))}>{set.name}</a>}
      </header>
      <main>{body}</main>
    </>
  );
}

/** `body` is HTML from `toHtml`. */
export function toDocument(title: string, body: string, refresh_s?: number): string {
  const head = (
    <>
      <meta charset="utf-8" />
      <meta http-equiv="Content-Security-Policy" content={POLICY} />
      <meta name="viewport" content="width=device-width" />
      {refresh_s && <meta http-equiv="refresh" content={String(refresh_s)} />}
      <title>{title} · tmax</title>
    </>
  );
  return `<!doctype html><html lang="en"><head>${toHtml(head)}<style>${STYLE}</style></head><body>${body}</body></html>`;
}
