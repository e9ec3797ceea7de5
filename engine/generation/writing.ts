import type { GateName } from '../../schemas/stages/filter.ts';
import type { WriterPrompts } from '../../schemas/writing.ts';
import type { Message, Usage } from '../models/model.ts';
import { template } from '../text.ts';
import { type Commission, type Draft, EMPTY_DRAFT, PARTS, type Part, readEnvironment } from './draft.ts';
import { type Finding, FLAWS, type Flaw } from './gates.ts';
import { dockerfile } from './images.ts';
import { type Inspector, keepsSecrets } from './inspector.ts';
import { readBlocks, Unreadable } from './reply.ts';

export interface WritingMethod {
  prompts: WriterPrompts;
  validation: 'all' | 'build_only';
  solution_runs: number;
  max_repairs: number;
  temperature: number;
  code_temperature: number;
}

/** A reply as the store holds it. One without text was refused by the server. */
export interface StoredReply {
  ref: string;
  text?: string;
  usage: Usage;
}

/** Both give what the store holds, if it has the answer. So an attempt that is run again repeats itself for free. */
export interface Memory {
  ask(messages: Message[], temperature: number): Promise<StoredReply>;
  inspect(question: object, run: (inspector: Inspector) => Promise<Finding>): Promise<Finding>;
}

export type StepName = (typeof STEPS)[number]['name'];

/** The record of one try at a task. It is filled in as the try goes, so one that is interrupted is counted too. */
export interface WritingRecord {
  replies: { step: StepName; ref: string; usage: Usage; flaw?: Flaw; evidence?: string }[];
  /** The steps that it got through. */
  passed: StepName[];
  /** The evidence of each gate that its last draft passed. */
  gates: Record<string, string>;
  dropped?: Flaw;
}

interface Gate {
  /** The parts that can change what it finds. */
  reads: Part[];
  /** The first step after which it runs. */
  from: StepName;
  applies?(method: WritingMethod, commission: Commission): boolean;
  run(inspector: Inspector, draft: Draft, method: WritingMethod): Promise<Finding>;
}

export const STEPS = [
  { name: 'task', needs: ['instruction', 'truth'], last: 'secrets' },
  { name: 'environment', needs: ['setup', 'initial_test'], last: 'initial_test' },
  { name: 'verifier', needs: ['verifier'], last: 'verifier' },
  { name: 'solution', needs: ['solution'], last: 'solution' },
] as const;

export const stepsOf = ({ validation }: WritingMethod) =>
  STEPS.filter(({ name }) => validation === 'all' || name !== 'solution');

const IMAGE: Part[] = ['packages', 'fixture', 'services', 'setup'];
const strict = ({ validation }: WritingMethod) => validation === 'all';

const GATES: Record<GateName, Gate> = {
  keeps_secrets: {
    from: 'task',
    reads: ['secrets', 'instruction', 'solution'],
    applies: strict,
    run: async (_, draft) => keepsSecrets(draft),
  },
  builds: { from: 'environment', reads: IMAGE, run: (inspector, draft) => inspector.builds(draft) },
  initial_state: {
    from: 'environment',
    reads: [...IMAGE, 'initial_test'],
    run: (inspector, draft) => inspector.holdsInitialState(draft),
  },
  fixture: {
    from: 'environment',
    reads: IMAGE,
    applies: (method, { fixture }) => strict(method) && fixture !== undefined,
    run: (inspector, draft) => inspector.yieldsFixture(draft),
  },
  sealed: { from: 'environment', reads: IMAGE, applies: strict, run: (inspector, draft) => inspector.isSealed(draft) },
  hides_answers: {
    from: 'environment',
    reads: [...IMAGE, 'secrets', 'truth', 'solution'],
    applies: strict,
    run: (inspector, draft) => inspector.hidesAnswers(draft),
  },
  fails_untouched: {
    from: 'verifier',
    reads: [...IMAGE, 'verifier'],
    applies: strict,
    run: (inspector, draft) => inspector.failsUntouched(draft),
  },
  solution_passes: {
    from: 'solution',
    reads: [...IMAGE, 'verifier', 'solution'],
    run: (inspector, draft, { solution_runs }) => inspector.solutionPasses(draft, solution_runs),
  },
};

export function promptFor(step: StepName, prompts: WriterPrompts, draft: Draft, commission: Commission): Message[] {
  const { axes, brief, image, fixture } = commission;
  const fixture_fields = fixture ? JSON.stringify(fixture.fields) : '';
  const variables = { ...draft, axes, brief, dockerfile: dockerfile(image), fixture_fields };
  return [
    { role: 'system', content: template(prompts.system)(variables) },
    { role: 'user', content: template(prompts[step])(variables) },
  ];
}

export const repairPrompt = ({ repair }: WriterPrompts, flaw: Flaw, detail: string): string =>
  template(repair)({ reason: FLAWS[flaw], detail });

/** Writes one task, step by step. Undefined if a step still fails after its repairs. */
export async function writeTask(
  commission: Commission,
  method: WritingMethod,
  { ask, inspect }: Memory,
  record: WritingRecord,
): Promise<Draft | undefined> {
  let draft = EMPTY_DRAFT;

  /** A repair may rewrite any earlier part, so every gate so far is asked again. */
  async function review(step: (typeof STEPS)[number], reply: string): Promise<Finding | undefined> {
    try {
      draft = revised(draft, step, reply, commission);
    } catch (error) {
      if (error instanceof Unreadable) return { flaw: 'unreadable_reply', evidence: error.message };
      throw error;
    }
    record.gates = {};
    for (const [name, { from, reads, applies, run }] of Object.entries(GATES)) {
      if (![...record.passed, step.name].includes(from) || applies?.(method, commission) === false) continue;
      const runs = from === 'solution' ? method.solution_runs : undefined;
      const question = { name, runs, parts: reads.map((part) => draft[part]) };
      const finding = await inspect(question, (inspector) => run(inspector, draft, method));
      if (finding.flaw) return finding;
      record.gates[name] = finding.evidence;
    }
    return undefined;
  }

  for (const step of stepsOf(method)) {
    const messages = promptFor(step.name, method.prompts, draft, commission);
    for (let repairs = 0; ; repairs++) {
      const { ref, text, usage } = await ask(
        messages,
        method[step.name === 'task' ? 'temperature' : 'code_temperature'],
      );
      const entry: WritingRecord['replies'][number] = { step: step.name, ref, usage };
      record.replies.push(entry);
      const finding: Finding | undefined =
        text === undefined ? { flaw: 'request_refused', evidence: '' } : await review(step, text);
      if (!finding?.flaw) break;
      Object.assign(entry, finding);
      if (text === undefined || repairs === method.max_repairs) {
        record.dropped = finding.flaw;
        return undefined;
      }
      messages.push(
        // Some servers refuse an empty message.
        { role: 'assistant', content: text || '(nothing)' },
        { role: 'user', content: repairPrompt(method.prompts, finding.flaw, finding.evidence) },
      );
    }
    record.passed.push(step.name);
  }
  return draft;
}

function revised(draft: Draft, step: (typeof STEPS)[number], reply: string, commission: Commission): Draft {
  const accepted = PARTS.slice(0, PARTS.indexOf(step.last) + 1);
  const blocks = readBlocks(reply, accepted, step.needs.length === 1 ? step.needs[0] : undefined);
  const result = { ...draft, ...blocks, secrets: withSecrets(draft.secrets, blocks.secrets) };
  const required = STEPS.slice(0, STEPS.indexOf(step) + 1).flatMap(({ needs }) => needs);
  const missing = required.filter((part) => !result[part].trim()).map((part) => `<${part}>…</${part}>`);
  if (missing.length > 0) throw new Unreadable(`It must hold ${missing.join(' and ')}.`);
  if (Object.keys(blocks).length === 0) throw new Unreadable('It holds no block.');
  if (step.name !== 'task') readEnvironment(result, commission);
  return result;
}

/** A repair can add a secret but not withdraw one, which would be the cheapest way past a leak. List marks and quotes go. */
function withSecrets(declared: string, added = ''): string {
  const bare = (line: string) =>
    line
      .trim()
      .replace(/^[-*•] +/, '')
      .replace(/^(["'`])(.*)\1$/, '$2');
  return [...new Set([...declared.split('\n'), ...added.split('\n').map(bare)])].filter(Boolean).join('\n');
}
