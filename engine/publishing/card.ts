import { basename } from 'node:path';
import { stringify } from 'yaml';
import { isRecord } from '../collections.ts';
import { decimal, percent } from '../format.ts';
import type { Metrics } from '../report/metrics.ts';
import type { Scores, SuiteMetrics } from '../report/result.ts';
import { isScored } from '../report/stage-result.ts';
import type { Manifest } from '../stages/stage.ts';
import { keptEpisodes } from './episodes.ts';
import { DATA_FOLDER } from './parquet.ts';
import { type Provenance, type Publication, RECIPE_FILE, tasksPath } from './publication.ts';
import type { Composition } from './tasks.ts';

const MAX_CELL_CHARS = 300;
const VALUES_SHOWN = 10;

type Input = (stage: string) => Manifest;
type Described = Publication & { provenance: Provenance };

/** Whatever the text holds, it makes no markup, link or HTML: all but plainly harmless characters become entities. */
function literal(text: string): string {
  const line = [...text.replace(/[\s\p{C}]+/gu, ' ').trim()].slice(0, MAX_CELL_CHARS).join('');
  const harmless = /(?<=[\p{L}\p{N}])[_/](?=[\p{L}\p{N}])|(?<=\d)\.(?=\d)|[\p{L}\p{N} ,%±()-]|(.)/gu;
  return line.replace(harmless, (match, other?: string) => (other ? `&#${other.codePointAt(0)};` : match));
}

function table(header: string[], rows: string[][]): string {
  const line = (cells: string[]) => `| ${cells.join(' | ')} |`;
  return [line(header), line(header.map(() => '---')), ...rows.map((row) => line(row.map(literal)))].join('\n');
}

/** The README of a publication, with the metadata that the Hub reads. */
export function card(publication: Described, input: Input, composition?: Composition): string {
  const { subject, destination, license, provenance } = publication;
  const metadata =
    'model' in subject
      ? { library_name: 'transformers', pipeline_tag: 'text-generation', base_model: provenance.base_model }
      : { configs: [{ config_name: 'default', data_files: [{ split: 'train', path: `${DATA_FOLDER}/train-*` }] }] };
  const scored = new Set([...('episodes' in subject ? [subject.episodes] : []), ...publication.scores]);
  const scores = [...scored].flatMap((stage) => scoreRows(stage, input(stage), provenance));
  const title = 'repo' in destination ? destination.repo : basename(destination.folder);
  const sections = [
    `---\n${stringify({ license, tags: ['tmax-engine', 'terminal-agent'], ...metadata })}---`,
    `# ${literal(title)}`,
    summary(publication, input),
    ...(scores.length > 0 ? ['## Scores', table(SCORE_COLUMNS, scores)] : []),
    ...(composition?.size ? ['## Axes', compositionTable(composition)] : []),
    '## Lineage',
    lineageTable(provenance, input),
    '## Rerunning it',
    rerunning(provenance),
  ];
  return `${sections.join('\n\n')}\n`;
}

function summary({ subject, destination, include_truth }: Publication, input: Input): string {
  if ('model' in subject) {
    const { stage, step = (input(stage).metrics as { checkpoint?: number }).checkpoint } = subject.model;
    return `The weights of a terminal agent, after step ${step} of the stage ${literal(stage)}. Transformers loads them.`;
  }
  if ('episodes' in subject) {
    return (
      `${keptEpisodes(input(subject.episodes)).length} episodes of a terminal agent, with their rewards. ` +
      "`messages` is in OpenAI's chat format, and `tools` is JSON. " +
      `The verifiers' output is ${include_truth ? 'in `verifier_log`' : 'left out'}.`
    );
  }
  return (
    `${input(subject.tasks).tasks?.length} tasks for terminal agents. \`${tasksPath(destination)}\` has them in Harbor's ` +
    `layout, and \`${DATA_FOLDER}/\` has a row for each, with its instruction and axes. ` +
    `Private truth is ${include_truth ? 'included' : "left out, unless a task's own tests or build read it"}.`
  );
}

const SCORE_COLUMNS = [
  'Model',
  'Suite',
  'Tasks',
  'Episodes',
  'Mean reward',
  'pass@1',
  'pass@k',
  'k',
  'Ungraded',
  'Lost',
  'Tasks trained on',
];

function scoreRows(stage: string, manifest: Manifest, { lineage }: Provenance): string[][] {
  if (!isScored(manifest)) return [];
  // The manifest's own name for a served model may be a path.
  const solver = lineage.find(({ name }) => name === stage)?.model;
  return manifest.entrants.map(({ model, suite, player }) => {
    const metrics = (model && suite ? (manifest.metrics as Scores)[model]?.[suite] : manifest.metrics) as SuiteMetrics;
    const { tasks, episodes, pass_at_k, ungraded, lost, trained_on } = metrics;
    const k = Object.keys(pass_at_k).length;
    return [
      model ?? solver ?? player.harness,
      suite ?? stage,
      ...[tasks, episodes].map(String),
      meanReward(metrics),
      percent(pass_at_k[1]),
      percent(pass_at_k[k]),
      String(k),
      ...[ungraded, lost, trained_on ?? '-'].map(String),
    ];
  });
}

const meanReward = ({ mean_reward, standard_error }: Metrics) =>
  [mean_reward?.toFixed(3) ?? '-', standard_error?.toFixed(3)].filter(Boolean).join(' ± ');

function compositionTable(composition: Composition): string {
  const rows = [...composition].map(([axis, { counts }]) => {
    const commonest = [...counts].sort(([a, m], [b, n]) => n - m || (a < b ? -1 : 1)).slice(0, VALUES_SHOWN);
    return [axis, String(counts.size), commonest.map(([value, count]) => `${value} (${count})`).join(', ')];
  });
  return table(['Axis', 'Values', 'The most common'], rows);
}

function lineageTable({ lineage }: Provenance, input: Input): string {
  const rows = lineage.map(({ name, uses, sources }) => {
    const { metrics, status } = input(name);
    const figures = Object.entries(isRecord(metrics) ? metrics : {}).flatMap(([key, value]) =>
      typeof value === 'number' ? [`${key} ${decimal(value)}`] : [],
    );
    return [name, uses, sources.join(', '), status, figures.join(', ')];
  });
  return table(['Stage', 'Kind', 'From', 'Status', 'Result'], rows);
}

function rerunning({ missing }: Provenance): string {
  return [
    `\`\`\`sh\ntmax run ${RECIPE_FILE}\n\`\`\``,
    'Every default is written out, and every model and dataset is pinned to its commit. A served model is known only by ' +
      'its name: set its `base_url` and its key. Set `gpus` for your own hosts.',
    ...(missing.length > 0
      ? [
          'The recipe also needs these, which are not published:',
          table(
            ['Path'],
            missing.map((path) => [path]),
          ),
        ]
      : []),
  ].join('\n\n');
}
