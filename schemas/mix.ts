import { type Static, Type } from '@sinclair/typebox';
import { Named, Strict, Text } from './fields.ts';

const Weight = Type.Number({ minimum: 0, maximum: 1e9 });

/** A list stands for equal weights. */
export type Weights = string[] | Record<string, number>;
const Weights = (description: string) =>
  Type.Unsafe<Weights>({
    type: ['object', 'array'],
    items: Type.String({ minLength: 1 }),
    additionalProperties: Weight,
    description,
  });

const Rule = Named(Type.Unsafe<string | string[]>({ type: ['string', 'array'], items: Type.String() }), {
  minProperties: 1,
});

/** What both a mix file and a stage can say. */
export const mixFields = {
  axes: Type.Optional(
    Named(Weights("An axis's weights by value, or a list of equally likely values."), {
      description: "Weights for each axis. They replace the axis's inherited weights; a new name adds an axis.",
    }),
  ),
  meanings: Type.Optional(
    Named(Type.Record(Type.String(), Type.String()), {
      description: 'What the model is told for a value, by axis and value. A value without one is told as it is.',
    }),
  ),
  exclude: Type.Optional(
    Type.Array(Rule, {
      description: "Combinations never to draw, each a map from axes to a value or values. A stage's add to its mix's.",
    }),
  ),
  skills_per_task: Type.Optional(
    Type.Array(Type.Integer({ minimum: 1, maximum: 20 }), {
      minItems: 1,
      description: 'The numbers of primitive skills that a task may have; one is drawn.',
    }),
  ),
  anchor_probability: Type.Optional(
    Type.Number({ minimum: 0, maximum: 1, description: "How often a task is given one of its domain's anchors." }),
  ),
};

export const MixFile = Strict({
  extends: Type.Optional(Text('A mix to start from, by path or shipped name.')),
  ...mixFields,
});
export type MixFile = Static<typeof MixFile>;

export const DomainFile = Strict({
  summary: Text('What the model is told that the domain covers.'),
  image: Text('The Dockerfile that its tasks start from, by path or shipped name.', { default: 'toolchains' }),
  skills: Named(Weights('Primitive skills.'), { minProperties: 1, description: 'Primitive skills, by skill type.' }),
  skill_type_weights: Named(Weight, { default: {}, description: 'A skill type that is left out has weight 1.' }),
  personas: Weights('Who asks for the task.'),
  anchors: Type.Optional(Weights('Faults of the kind that real software has, offered as inspiration.')),
});
export type DomainFile = Static<typeof DomainFile>;
