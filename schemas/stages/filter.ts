import { type Static, Type } from '@sinclair/typebox';
import { Choice, Count, Named, Positive, Strict, Text } from '../fields.ts';
import { Stage, tasks } from './common.ts';
import { Names } from './corpus-fields.ts';

const Rate = (description: string) => Type.Optional(Type.Number({ minimum: 0, maximum: 1, description }));
const Axes = (description: string) =>
  Type.Optional(Named(Names('A value, or several.'), { minProperties: 1, description }));

export const GATE_NAMES = [
  ...['keeps_secrets', 'builds', 'initial_state', 'fixture'],
  ...['sealed', 'hides_answers', 'fails_untouched', 'solution_passes'],
] as const;
export type GateName = (typeof GATE_NAMES)[number];

const Embedding = Strict(
  {
    model: Text('A Hub id or a folder, with a tokenizer.json.', { default: 'Xenova/all-MiniLM-L6-v2' }),
    revision: Text('A branch, tag or commit on the Hub.', { default: 'main' }),
    file: Text('The ONNX file in it.', { default: 'onnx/model.onnx' }),
    pooling: Choice(['mean', 'cls'], { default: 'mean', description: 'How token vectors become one.' }),
    window_tokens: Type.Integer({
      minimum: 8,
      maximum: 8192,
      default: 256,
      description: 'The length that the model was trained on. A longer instruction is read in several windows.',
    }),
  },
  { default: {}, description: 'The model that `paraphrases` and `near_duplicates` compare instructions with.' },
);
export type Embedding = Static<typeof Embedding>;

/** In the order in which they apply. */
export const criteria = {
  axes: Axes('Keeps the tasks that have, on each of these axes, one of these values.'),
  not_axes: Axes('Drops the tasks that have any of these values.'),
  gates: Type.Optional(
    Type.Array(Choice(GATE_NAMES), {
      minItems: 1,
      description: `Keeps the generated tasks that went through all of these gates: ${GATE_NAMES.join(', ')}.`,
    }),
  ),
  pass_rate: Type.Optional(
    Strict(
      {
        from: Text('The `solve` stage that gives the episodes.'),
        above: Rate('The rate must be greater than this. 0 keeps the tasks that were solved at least once.'),
        below: Rate('The rate must be less than this. 1 drops the tasks that were always solved.'),
      },
      { description: 'Keeps tasks by the share of their episodes that passed. A task with no episodes is dropped.' },
    ),
  ),
  without: Type.Optional(Names('Drops the tasks that these stages give too, under any name.')),
  decontaminate: Type.Optional(
    Strict(
      {
        against: Names("The stages that give the benchmarks' tasks."),
        words: Count('How many words in a row must match.', 13, 1000),
      },
      { description: "Drops the tasks whose instruction shares a run of words with a benchmark task's." },
    ),
  ),
  paraphrases: Type.Optional(
    Strict(
      {
        against: Names("The stages that give the benchmarks' tasks."),
        threshold: Positive('A task with this cosine similarity to a benchmark task goes.', 0.8, 1),
        margin: Positive(
          "So does one whose best match is this far above its mean similarity to that benchmark's other tasks. 2 turns it off.",
          0.55,
          2,
        ),
      },
      { description: "Drops the tasks whose instruction means nearly the same as a benchmark task's." },
    ),
  ),
  near_duplicates: Type.Optional(
    Strict(
      { threshold: Positive('The least cosine similarity that counts.', 0.9, 1) },
      {
        description: 'Drops the tasks whose instruction means nearly the same as that of an earlier task that is kept.',
      },
    ),
  ),
  split: Type.Optional(
    Strict(
      {
        shares: Named(Type.Number({ exclusiveMinimum: 0, maximum: 1e9 }), {
          minProperties: 2,
          description: 'The weight of each part, by name.',
        }),
        keep: Text('The part to keep.'),
      },
      { description: "Keeps one part of a seeded split. No task's part depends on its name or on other tasks." },
    ),
  ),
  sample: Type.Optional(Count('Keeps this many tasks, drawn by the seed. A larger sample holds a smaller one.')),
};

export const FilterStage = Stage('filter', 'Keeps the tasks that meet every criterion.', {
  tasks,
  ...criteria,
  embedding: Embedding,
});
