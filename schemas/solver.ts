import { type Static, type TProperties, Type } from '@sinclair/typebox';
import { Choice, Count, Positive, Seconds, Strict, Text } from './fields.ts';

const GitFile = Strict({
  git: Text("A repository's URL."),
  commit: Text('A commit, tag or branch. A whole commit id needs the network only once.'),
  path: Text('The file, from the root of the repository.'),
});
export type GitFile = Static<typeof GitFile>;

export const Solver = Strict({
  harness: Text('`bash_tool`, `command_tags`, `oracle`, `nop`, or the path of your own module.', {
    default: 'bash_tool',
  }),
  prompts: Type.Optional(
    Type.Unsafe<string | GitFile>({
      if: { type: 'string' },
      else: GitFile,
      description:
        "A prompt file: a path, a shipped name or `{ git, commit, path }`. Its keys replace the harness's own.",
    }),
  ),
  max_steps: Count('Model turns before an episode is cut off.', 64),
  max_format_errors: Count('Replies without an action before an episode is cut off.', 64),
  command_timeout_s: Seconds('How long one command may run.', 120),
  max_output_chars: Count('Longer output keeps its head and its tail.', 10_000, 10_000_000),
  timeout_multiplier: Positive("Scales each task's own agent and verifier time limits.", 1, 100),
  unsubmitted: Choice(['grade', 'zero'], {
    default: 'grade',
    description: 'Whether an episode that was cut off is still graded, or scores 0.',
  }),
  temperature: Type.Number({ minimum: 0, default: 0.7, description: 'Sampling temperature; 0 is greedy.' }),
  top_p: Positive('Nucleus sampling; 1 turns it off.', 1, 1),
  max_tokens: Count('Tokens in one reply.', 16_384),
  max_context_tokens: Count("Tokens in a whole episode with local weights; the model's own limit caps it.", 67_584),
});
export type Solver = Static<typeof Solver>;

/** Not part of `Solver`, because only a served model has a price. */
export const max_cost_usd = Type.Optional(
  Type.Number({
    exclusiveMinimum: 0,
    description: "An episode is cut off once its replies have cost this much, by the model's `price`.",
  }),
);

/** The same keys with no defaults, so that one that is left out takes the stage's value. */
export const Overrides = <P extends TProperties>(properties: P) =>
  Type.Partial(
    Type.Object(
      Object.fromEntries(
        Object.entries(properties).map(([key, schema]) => [
          key,
          { ...schema, default: undefined, description: `Replaces the stage's \`${key}\`.` },
        ]),
      ) as unknown as P,
    ),
  ).properties;

export const Prompts = Strict({
  system: Type.String({ description: "The system message. Empty leaves it to the model's chat template." }),
  task: Text('The first user message. Variable: `instruction`.'),
  observation: Text("A command's result. Variables: `head`, `omitted`, `tail`, `exit_code`, `timed_out`."),
  format_error: Text('The answer to a reply that holds no action.'),
  tool_description: Type.Optional(Text('What `bash_tool` tells the model about its tool.')),
});
export type Prompts = Static<typeof Prompts>;
export const PromptOverrides = Type.Partial(Prompts);

/** A prompt file in TMax's layout. */
export const TmaxPrompts = Strict({
  system_template: Type.String({ description: 'The system message.' }),
  instance_template: Text('The first user message.', { pattern: '\\{\\{task\\}\\}', rule: 'text that holds {{task}}' }),
  observation: Strict({
    max_chars: Count('Longer output is cut.', 10_000),
    head_chars: Count('What is kept of its start.', 5000),
    tail_chars: Count('What is kept of its end.', 5000),
    too_long_hint: Text('What the model is told before output that was cut.'),
  }),
  format_error_template: Text('The answer to a reply that holds no action. `{{error}}` stands for the reason.'),
});
export type TmaxPrompts = Static<typeof TmaxPrompts>;
