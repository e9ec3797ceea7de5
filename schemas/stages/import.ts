import { Type } from '@sinclair/typebox';
import { Count, Text } from '../fields.ts';
import { Stage } from './common.ts';

const Patterns = (description: string) =>
  Type.Optional(Type.Array(Type.String({ minLength: 1 }), { minItems: 1, description }));

export const ImportStage = Stage(
  'import',
  'Brings in tasks in the format of Harbor, Terminal-Bench 1, TMax or Endless Terminals.',
  {
    from: Text(
      'One task, a folder or an archive of tasks, a git URL, `org/name` on Hugging Face, `name@version` in a registry, or `org/name@ref` on the Harbor hub.',
    ),
    commit: Type.Optional(
      Text("With a git URL or a Hugging Face dataset: a commit, tag or branch. The repository's HEAD, if left out."),
    ),
    path: Type.Optional(Text('With a git URL or a Hugging Face dataset: where in it the tasks are.')),
    registry: Type.Optional(Text("With `name@version`: a registry.json, by path or URL. Harbor's own, if left out.")),
    include: Patterns('Only the tasks whose names match one of these, such as `git-*`.'),
    exclude: Patterns('None of the tasks whose names match one of these.'),
    limit: Type.Optional(Count('Only this many, the first that are left.')),
  },
);
