import { Type } from '@sinclair/typebox';
import { Choice, Count, Seconds, Strict, Text } from '../fields.ts';
import { mixFields } from '../mix.ts';
import { Stage } from './common.ts';

const Files = (description: string) => Type.Optional(Type.Array(Type.String({ minLength: 1 }), { description }));

const Feedback = Strict(
  {
    from: Text('A `solve` stage, on tasks that a model wrote.'),
    band: Type.Array(Type.Number({ minimum: 0, maximum: 1 }), {
      minItems: 2,
      maxItems: 2,
      default: [0.1, 0.9],
      description: 'The least and the greatest pass rate that a task should have.',
    }),
    strength: Type.Number({ minimum: 0, maximum: 10, default: 1, description: '0 leaves the weights as they are.' }),
  },
  { description: 'Shifts the weights toward the values whose tasks had pass rates in a band.' },
);

export const templateFields = {
  templates: Type.Optional(Text('Without `model`: a template file, by path or shipped name. `starter`, if left out.')),
  families: Type.Optional(
    Type.Array(Type.String(), { minItems: 1, description: 'The families to draw from, in turn. All, if left out.' }),
  ),
};

export const writerFields = {
  mix: Type.Optional(
    Text('`legacy` (if left out), `sft_v2`, `rl_v2`, `endless_terminals`, or the path of a mix file.'),
  ),
  ...mixFields,
  domains: Files('Domain files. Each is named after its file, and has weight 1 unless `axes.domain` is set.'),
  fixtures: Files('Fixture files, each named after its file, for `axes.fixture_kind` to name.'),
  feedback: Type.Optional(Feedback),
  prompts: Type.Optional(Text('A prompt file, by path or shipped name. Its keys replace those of `generate`.')),
  image: Type.Optional(Text("A Dockerfile, by path or shipped name, that replaces every domain's.")),
  base_image: Type.Optional(
    Text('An image with apt, to build on instead of Debian 12.', { pattern: '^[\\w][\\w./:@-]*$', rule: 'an image' }),
  ),
  max_cost_usd: Type.Optional(
    Type.Number({
      exclusiveMinimum: 0,
      description: "No request starts once this is spent. Needs the model's `price`.",
    }),
  ),
};

export const GenerateStage = Stage('generate', 'Makes tasks, with a model or from templates, and proves them sound.', {
  count: Count('Tasks to keep.', undefined, 1_000_000),
  model: Type.Optional(Text('The `openai` model that writes the tasks. Templates are used, if left out.')),
  ...templateFields,
  ...writerFields,
  validation: Choice(['all', 'build_only'], {
    default: 'all',
    description: '`build_only` keeps a written task if it builds and its initial state holds, and writes no solution.',
  }),
  solution_runs: Count("Times that a written task's reference solution must pass.", 2, 100),
  max_attempts: Count('Fresh starts for each task to keep.', 4, 1000),
  max_repairs: Type.Integer({ minimum: 0, maximum: 100, default: 3, description: 'Further replies for each step.' }),
  max_tokens: Count('Tokens in one reply.', 32_768),
  temperature: Type.Number({ minimum: 0, default: 1, description: 'For the step that invents the task.' }),
  code_temperature: Type.Number({ minimum: 0, default: 0.6, description: 'For the steps that write code.' }),
  agent_timeout_s: Seconds('The time limit that a written task gives an agent.', 3600),
});
