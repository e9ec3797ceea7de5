import { Type } from '@sinclair/typebox';
import { Text } from '../fields.ts';
import { Stage } from './common.ts';

export const PublishStage = Stage('publish', 'Releases tasks, episodes or a model, with a card and a pinned recipe.', {
  tasks: Type.Optional(Text('The stage whose tasks to publish.')),
  episodes: Type.Optional(Text('The `solve` stage whose episodes to publish.')),
  model: Type.Optional(Text('The training stage whose weights to publish, or a checkpoint such as `policy@200`.')),
  repo: Type.Optional(
    Text('The repository on the Hugging Face Hub. It is created if need be.', {
      pattern: '^\\w[\\w.-]*/\\w[\\w.-]*$',
      rule: 'of the form org/name',
    }),
  ),
  folder: Type.Optional(Text('A folder to write to instead: a new one, or one that was published to before.')),
  private: Type.Optional(
    Type.Boolean({
      description:
        'Unless this is false, a new repository is private and a public one is refused. No visibility is ever changed.',
    }),
  ),
  scores: Type.Array(Text('A stage.'), {
    default: [],
    description: 'The `evaluate` and `solve` stages whose scores the card shows. The recipe then has them too.',
  }),
  license: Type.Optional(
    Text("The Hub's id of the license, such as `apache-2.0`.", { pattern: '^[\\w.+-]+$', rule: "a license's id" }),
  ),
  include_truth: Type.Boolean({
    default: false,
    description: "Also publishes the tasks' private truth, or the verifier's output for each episode.",
  }),
  include_inputs: Type.Boolean({
    default: false,
    description: 'Also publishes the tasks that the recipe imports from this host, so that others can rerun it.',
  }),
});
