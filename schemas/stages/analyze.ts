import { Type } from '@sinclair/typebox';
import { Count, Named, Strict, Text } from '../fields.ts';
import { Stage } from './common.ts';
import { Names } from './corpus-fields.ts';

export const USUAL_AXES = [
  ...['domain', 'skill_type', 'language', 'task_complexity', 'command_complexity', 'fixture_kind', 'verifier_kind'],
  ...['family', 'category', 'difficulty'],
];

export const LabelPrompt = Strict({ prompt: Text('A Liquid template.') });

const Label = Strict(
  {
    model: Text('The served model that gives the labels.'),
    tasks: Type.Optional(Names('The corpora to label. All of them, if left out.')),
    axes: Names("The axes to label, with the values of `mix`. A label replaces the task's own value.", {
      default: ['domain', 'skill_type', 'task_complexity', 'command_complexity'],
    }),
    prompt: Text('The file that holds the `prompt`, by path or shipped name.', { default: 'label' }),
    max_tokens: Count('The longest reply, reasoning included.', 4096),
  },
  { description: 'Has a model place tasks on axes. Every table and plot marks these values as model-labelled.' },
);

export const AnalyzeStage = Stage('analyze', 'Describes corpora side by side, in JSON, CSV and plots.', {
  tasks: Names('The stages that give the tasks. Each is one corpus.'),
  episodes: Type.Optional(Names('`solve` stages. An episode counts for each corpus that holds its task.')),
  scores: Type.Optional(Names('`evaluate` stages, whose episodes count in the same way.')),
  jobs: Type.Optional(Names("Folders of Harbor jobs. A trial counts for each corpus that holds its task's name.")),
  axes: Type.Optional(
    Names(`Keys of task.toml's \`[metadata]\`. If left out, those of ${USUAL_AXES.join(', ')} that any task has.`),
  ),
  mix: Text('The mix that says which values each axis can have, for balance and for labels.', { default: 'sft_v2' }),
  domains: Type.Optional(Type.Array(Type.String(), { description: 'Domain files to add to the mix.' })),
  buckets: Type.Optional(
    Named(Type.Integer({ minimum: 1 }), {
      description: 'How many values an axis can have, by axis. It replaces the count that balance is measured against.',
    }),
  ),
  label: Type.Optional(Label),
});
