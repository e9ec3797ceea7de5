import { type Static, Type } from '@sinclair/typebox';
import { Choice, Count, Strict, Text, VariableName } from './fields.ts';

export type Flags = Record<string, string | number | boolean | (string | number)[] | undefined>;

const shared = {
  folder: Text("Where the GPU hosts have TMax's `training/open-instruct`. Its `.venv` is used if it has one.", {
    default: '/stage',
  }),
  setup: Type.Optional(Text('Bash to run first on each host, in that folder, such as what starts Podman.')),
  secrets: Type.Array(VariableName("A variable's name."), {
    default: [],
    description: "The worker's environment variables that the trainer gets, such as `DOCKER_PAT`.",
  }),
  flags: Type.Unsafe<Flags>({
    type: 'object',
    propertyNames: { pattern: '^[a-z][a-z0-9_]*$', rule: "a flag's name without its dashes" },
    additionalProperties: {
      if: { type: 'array' },
      else: { not: { type: 'object' } },
    },
    default: {},
    description:
      "Further flags, such as `sequence_parallel_size: 4`. A list is several words. Not those of the stage's own keys.",
  }),
};

const description = 'For `trainer: open_instruct`; the built-in trainer ignores it.';

const ForSft = Strict(shared, { default: {}, description });
const ForRl = Strict(
  {
    ...shared,
    max_prompt_tokens: Count(
      'Tasks with longer prompts are left out. The rest of the context is for the episode.',
      2048,
    ),
    image_repository: Type.Optional(
      Text('Where images that tmax builds are pushed for the GPU hosts, such as `registry.example.org/tasks`.', {
        pattern: '^([^/\\s@]+/)+[^/\\s@:]+$',
        rule: 'a repository with no tag',
      }),
    ),
    ignore_users: Type.Boolean({
      default: false,
      description:
        "Also trains on tasks that name users, as generated ones do. The agent is then the image's own user.",
    }),
  },
  { default: {}, description },
);
export type OpenInstruct = Static<typeof ForSft>;

const trainer = Choice(['built_in', 'open_instruct'], {
  default: 'built_in',
  description: "`open_instruct` hands the stage to TMax's own trainer.",
});

export const sftTrainer = { trainer, open_instruct: ForSft };
export const rlTrainer = { trainer, open_instruct: ForRl };
