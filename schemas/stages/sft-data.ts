import { type Static, Type } from '@sinclair/typebox';
import { Choice, Count, Strict, Text } from '../fields.ts';

export const MAX_EPISODES = 20_000_000;

/** With no defaults, so that a key that a source leaves out takes the stage's value. */
export const Filters = Type.Partial(
  Type.Object({
    keep: Choice(['all', 'passed'], { description: 'Which episodes to train on. `all`, if left out.' }),
    only_submitted: Type.Boolean({ description: 'Leaves out the episodes that a limit cut off.' }),
    min_turns: Count('Leaves out the episodes with fewer replies.'),
    max_turns: Count('Leaves out the episodes with more replies.'),
    max_per_task: Count('Draws at most this many of the episodes that are left of each task.'),
  }),
);
export type Filters = Static<typeof Filters>;

const overrides = Object.fromEntries(
  Object.entries(Filters.properties).map(([key, schema]) => [
    key,
    { ...schema, description: `Replaces the stage's \`${key}\` for this source.` },
  ]),
) as unknown as typeof Filters.properties;

const Source = Strict({
  from: Type.Optional(Text('A `solve` stage.')),
  file: Type.Optional(Text('A .jsonl, .jsonl.gz, .json or .parquet file. `*` in its name matches several.')),
  dataset: Type.Optional(Text('A dataset on the Hugging Face Hub.')),
  revision: Type.Optional(Text("The dataset's branch, tag or commit. `main`, if left out.")),
  config: Type.Optional(Text("The dataset's config. Its default, if left out.")),
  split: Type.Optional(Text("The dataset's split. `train` or its only one, if left out.")),
  count: Type.Optional(
    Count('Episodes to draw, after the filters. If there are fewer, they repeat.', undefined, MAX_EPISODES),
  ),
  fraction: Type.Optional(
    Type.Number({
      exclusiveMinimum: 0,
      description: 'The same, as a share of them: 2 takes each twice. 1, if left out.',
    }),
  ),
  ...overrides,
});
export type SourceSettings = Static<typeof Source>;

const NamedSource = { ...Source, type: ['string', 'object'] };

export const Sources = Type.Unsafe<string | SourceSettings | (string | SourceSettings)[]>({
  ...Source,
  type: ['string', 'object', 'array'],
  items: NamedSource,
  minItems: 1,
  maxItems: 1000,
  description: "A `solve` stage's name, a source, or a list of either.",
});

export type DataSettings = Filters & { episodes: Static<typeof Sources> };
