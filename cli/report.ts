import { join } from 'node:path';
import { groupBy } from '../engine/collections.ts';
import { ignoring, UsageError } from '../engine/errors.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { readHarborResult } from '../engine/report/harbor-result.ts';
import { causeOf, summarize } from '../engine/report/metrics.ts';
import { compare, differencesByTask } from '../engine/report/pairing.ts';
import { byModelAndSuite, type Cell, type Result } from '../engine/report/result.ts';
import { isScored, readStageResult } from '../engine/report/stage-result.ts';
import type { Manifest } from '../engine/stages/stage.ts';
import { readJson } from '../engine/store/store.ts';
import { plain, print, printJson } from './output.ts';
import { type Details, formatMetrics, formatScores } from './scores.ts';

interface Options {
  json?: boolean;
  against?: string;
  model?: string;
  suite?: string;
  tasks?: boolean;
  export?: string;
}

export async function reportCommand(dir: string, options: Options): Promise<void> {
  const { json, ...aboutEpisodes } = options;
  const manifest = await readManifest(dir);
  if (manifest && !isScored(manifest) && Object.keys(aboutEpisodes).length === 0) {
    if (json) printJson(manifest.metrics);
    else print(formatMetrics(manifest));
    if (manifest.status !== 'done') process.exitCode = 1;
    return;
  }

  const result = await readResult(dir, manifest);
  const other = options.against ? await readResult(options.against, await readManifest(options.against)) : undefined;
  const [cells = [], others] = select(other ? [result, other] : [result], options);
  const baseline = options.against ? pairedWith(dir, cells, options.against, others ?? []) : undefined;
  if (options.export) await exportCells(result, cells, options.export);

  const isGrid = cells.length > 1 || (result.origin === 'evaluate' && !baseline && !(options.model && options.suite));
  const rows = cells.map((cell) => ({
    ...cell,
    metrics: { ...cell.metrics, ...detailsOf(cell, baseline, result.origin === 'harbor', options.tasks ?? false) },
  }));
  if (json) printJson(isGrid ? byModelAndSuite(rows) : rows[0]?.metrics);
  else print(formatScores(rows, result.origin !== 'solve'));
  for (const gap of [...result.gaps, ...(other?.gaps ?? [])]) {
    console.error(plain(gap));
    process.exitCode = 1;
  }
}

async function readManifest(dir: string): Promise<Manifest | undefined> {
  const manifest = await readJson<Manifest | null>(join(dir, 'manifest.json')).catch((error) => {
    if (error instanceof SyntaxError) throw new UsageError(`${join(dir, 'manifest.json')} is not JSON`);
    return ignoring('ENOENT', 'ENOTDIR')(error);
  });
  return manifest?.metrics ? manifest : undefined;
}

async function readResult(dir: string, manifest: Manifest | undefined): Promise<Result> {
  if (manifest && isScored(manifest)) return readStageResult(dir, manifest);
  if (manifest) throw new UsageError(`${dir} holds no scores: its stage uses ${manifest.uses}`);
  const job = await readHarborResult(dir);
  if (job) return job;
  throw new UsageError(`${dir} is not a stage's folder or a Harbor job's: it has no manifest.json and no trials`);
}

/** One name is for each side that has a choice to make. `a,b` gives each side its own. */
function select(results: Result[], options: Options): Cell[][] {
  let sides = results.map(({ cells }) => cells);
  for (const key of ['model', 'suite'] as const) {
    const wanted = options[key];
    if (wanted === undefined) continue;
    const names = sides.length > 1 ? wanted.split(',') : [wanted];
    const choices = sides.map((cells) => [...new Set(cells.flatMap((cell) => cell[key] ?? []))]);
    sides = sides.map((cells, side) => {
      const [name = wanted, accepted = []] = [names[side], choices[side]];
      if (accepted.includes(name)) return cells.filter((cell) => cell[key] === name);
      if (accepted.length <= 1 && choices.flat().includes(wanted)) return cells;
      throw new UsageError(`--${key}: there is no ${key} "${name}"; ${suggest(name, accepted)}`);
    });
  }
  return sides;
}

function pairedWith(dir: string, cells: Cell[], against: string, others: Cell[]): Cell & { label: string } {
  const only = (folder: string, [cell, ...rest]: Cell[]): Cell => {
    if (cell && rest.length === 0) return cell;
    throw new UsageError(`${folder} holds several results; choose one with --model and --suite`);
  };
  const [cell, baseline] = [only(dir, cells), only(against, others)];
  if (differencesByTask(cell.episodes, baseline.episodes).differences.size === 0)
    throw new UsageError(`${dir} and ${against} have no scored task in common`);
  return { ...baseline, label: baseline.model && baseline.model !== cell.model ? baseline.model : against };
}

async function exportCells({ origin }: Result, cells: Cell[], target: string): Promise<void> {
  if (origin === 'harbor') throw new UsageError('--export is for a stage; this is a Harbor job already');
  // A mean over seeds holds the same episodes as its variants.
  const runs = cells.filter(({ metrics }) => !metrics.seeds);
  await (await import('../engine/report/harbor-export.ts')).exportHarborJob(runs.length > 0 ? runs : cells, target);
  console.error(`Wrote a Harbor job to ${target}`);
}

/** A Harbor job always comes with its evidence, because Harbor shows some of these trials as plain zeros. */
function detailsOf(
  { episodes }: Cell,
  baseline: (Cell & { label: string }) | undefined,
  isHarbor: boolean,
  withTasks: boolean,
): Details {
  const details: Details = {};
  if (baseline) details.against = { baseline: baseline.label, ...compare(episodes, baseline.episodes) };
  if (isHarbor || withTasks) {
    details.without_verdict = episodes.flatMap(({ task, dir, outcome }) =>
      outcome.kind === 'graded' ? [] : [{ task, dir, cause: causeOf(outcome) ?? '', detail: outcome.detail }],
    );
  }
  if (withTasks) {
    const { differences } = differencesByTask(episodes, baseline?.episodes ?? []);
    const tasks = [...groupBy(episodes, ({ task }) => task)];
    details.by_task = Object.fromEntries(
      tasks.map(([task, attempts]) => {
        const { tasks: _, standard_error: __, ...metrics } = summarize(attempts);
        return [task, { ...metrics, difference: differences.get(task) }];
      }),
    );
  }
  return details;
}
