import { type Static, Type } from '@sinclair/typebox';
import { Named, Strict, Text } from './fields.ts';

export const PACKAGE_PATTERN = '^[a-z0-9][a-z0-9+.-]+$';

export const WriterPrompts = Strict({
  system: Text('The system message of every step.'),
  task: Text('Asks for `<instruction>`, `<truth>` and `<secrets>`.'),
  environment: Text('Asks for `<setup>`, `<initial_test>`, `<packages>`, `<fixture>` and `<services>`.'),
  verifier: Text('Asks for `<verifier>`.'),
  solution: Text('Asks for `<solution>`.'),
  repair: Text('Follows a reply that failed. Variables: `reason`, `detail`.'),
});
export type WriterPrompts = Static<typeof WriterPrompts>;

export const FixtureFile = Strict({
  brief: Text('What the model is told about this kind when it invents the task.'),
  packages: Type.Array(Type.String({ pattern: PACKAGE_PATTERN, rule: 'the name of a Debian package' }), {
    default: [],
    description: 'The tools that make the fixture and read it.',
  }),
  fields: Named(Type.Record(Type.String(), Type.Unknown()), {
    description: 'A JSON Schema for each field of the specification that the model writes.',
  }),
  min_services: Type.Integer({ minimum: 0, default: 0, description: 'Services that a task must declare.' }),
  make: Type.String({ default: '', description: 'Bash that makes the fixture, as root, while the image is built.' }),
  recover: Text('Bash that exits 0 if a standard tool gets the planted truth back. It runs as the agent.'),
});
export type FixtureFile = Static<typeof FixtureFile>;

/** What a model writes in `<services>`. */
export const Services = Named(
  Strict({ command: Type.String({ minLength: 1 }), port: Type.Integer({ minimum: 1024, maximum: 65_535 }) }),
  { maxProperties: 16 },
);
export type Services = Static<typeof Services>;
