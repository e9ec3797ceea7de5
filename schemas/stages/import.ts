import { Type } from '@sinclair/typebox';
import { Count, Text } from '../fields.ts';
import { Stage } from './common.ts';

const Patterns = (description: string) =>
  Type.Optional(Type.Array(Type.String({ minLength: 1 }), { minItems: 1, description }));

export const ImportStage = Stage('import', 'Brings in tasks in the format of Harbor or of Terminal-Bench 1.', {
  from: Text(
    'One task, a folder of tasks, a git URL, `name@version` in a registry, or `org/name@ref` on the Harbor hub.',
  ),
  commit: Type.Optional(Text("With a git URL: a commit, tag or branch. The repository's HEAD, if left out.")),
  path: Type.Optional(Text('With a git URL: the task, or the folder of tasks, in the repository.')),
  registry: Type.Optional(Text("With `name@version`: a registry.json, by path or URL. Harbor's own, if left out.")),
  include: Patterns('Only the tasks whose names match one of these, such as `git-*`.'),
  exclude: Patterns('None of the tasks whose names match one of these.'),
  limit: Type.Optional(Count('Only this many, the first that are left.')),
});
