import { type Static, Type } from '@sinclair/typebox';
import { Named, Strict, Text } from './fields.ts';

const Range = (description: string, item = Type.Integer({ minimum: -1e9, maximum: 1e9 })) =>
  Type.Unsafe<[number, number]>(Type.Array(item, { minItems: 2, maxItems: 2, description }));

const Texts = (description: string) => Type.Array(Type.String({ minLength: 1 }), { minItems: 1, description });

export const Variable = Strict({
  pick: Type.Optional(Text('The list to pick from. No value is picked twice in one task.')),
  integer: Type.Optional(Range('The least and the greatest whole number to draw.')),
  count: Type.Optional(
    Range('Makes it a list, of a length in this range.', Type.Integer({ minimum: 0, maximum: 10_000 })),
  ),
});
export type Variable = Static<typeof Variable>;

export const Family = Strict({
  variables: Type.Record(Type.String(), Variable, { default: {} }),
  instructions: Texts('Wordings of the task; one is drawn.'),
  files: Type.Record(Type.String(), Type.String(), { default: {}, description: 'Starting files under /app.' }),
  solution: Texts('The reference commands, one per turn.'),
  verifier: Text('Bash that exits 0 when the task is done. It stops at the first command that fails.'),
});
export type Family = Static<typeof Family>;

export const Templates = Strict({
  lists: Named(Type.Array(Type.String(), { minItems: 1 }), { default: {} }),
  families: Named(Family, { minProperties: 1 }),
});
export type Templates = Static<typeof Templates>;
