import { sum } from '../collections.ts';
import { Outage } from '../errors.ts';
import { totalUsage } from '../models/cost.ts';
import type { TokenSequence, Tool } from '../models/model.ts';
import { type OpenSandbox, type Sandbox, SandboxDied, withSandbox } from '../sandbox/sandbox.ts';
import { Shell } from '../sandbox/shell.ts';
import type { Step } from '../tasks/task.ts';
import { handOver } from './artifacts.ts';
import type { EpisodeSpec, Played } from './episode.ts';
import { grade } from './grading.ts';
import { converse, type Progress } from './loop.ts';
import type { Stop, Verdict } from './outcome.ts';
import { Preparation, SetUpFailed } from './preparation.ts';
import { clears, overall } from './step-rewards.ts';

/** One try at an episode, in one sandbox. Each of the task's steps is a conversation of its own, as in Harbor. */
export class Attempt {
  /** The step that was played last. */
  step: Step;
  readonly #spec: EpisodeSpec;
  readonly #sandbox: Sandbox;
  readonly #openSandbox: OpenSandbox;
  readonly #signal: AbortSignal;
  readonly #preparation: Preparation;
  readonly #conversations: Progress[] = [];
  readonly #sequences: TokenSequence[] = [];
  #tools?: Tool[];
  #stop: Stop = 'submitted';
  #sawSolution = false;

  constructor(spec: EpisodeSpec, sandbox: Sandbox, openSandbox: OpenSandbox, signal: AbortSignal) {
    this.step = spec.task.steps[0];
    this.#spec = spec;
    this.#sandbox = sandbox;
    this.#openSandbox = openSandbox;
    this.#signal = signal;
    this.#preparation = new Preparation(sandbox, spec.task, signal);
  }

  async play(): Promise<Played> {
    const { task } = this.#spec;
    const started = performance.now();
    const verdicts: Verdict[] = [];
    for (this.step of task.steps) {
      const verdict = await this.#playStep().catch((error) => this.#blame(error));
      verdicts.push(verdict);
      if (!clears(verdict.outcome, this.step)) break;
    }

    const conversations = this.#conversations;
    return {
      episode: {
        outcome: overall(
          verdicts.map(({ outcome }) => outcome),
          task.reward_strategy,
        ),
        stop: this.#stop,
        steps: sum(conversations.map(({ steps }) => steps)),
        usage: totalUsage(conversations.map(({ usage }) => usage)),
        seconds: Math.round(performance.now() - started) / 1000,
        image: this.#sandbox.image,
        saw_solution: this.#sawSolution || undefined,
      },
      transcript: {
        messages: conversations.flatMap(({ messages }) => messages),
        conversation_lengths:
          conversations.length > 1 ? conversations.map(({ messages }) => messages.length) : undefined,
        tools: this.#tools,
        verifier_log: verdicts.map(({ log }) => log).join(''),
      },
      sequences: this.#sequences,
    };
  }

  /** Grades a step in a sandbox that no agent has touched. Undefined if the step cannot be set up without one. */
  async gradeUntouched(step: Step): Promise<Verdict | undefined> {
    const { steps } = this.#spec.task;
    try {
      for (this.step of steps.slice(0, steps.indexOf(step) + 1)) await this.#preparation.step(this.step, false);
    } catch (error) {
      if (error instanceof SetUpFailed && this.step !== steps[0]) return undefined;
      throw error;
    }
    return this.#grade();
  }

  /** Prepares the first step for a person, and gives what grades it. */
  async prepareByHand(withSolution: boolean): Promise<() => Promise<Verdict>> {
    await this.#preparation.step(this.step, withSolution);
    return () => this.#grade();
  }

  async #playStep(): Promise<Verdict> {
    const { rules, createAgent } = this.#spec;
    const { step } = this;
    const agent = createAgent(step);
    this.#sawSolution ||= agent?.needs_solution ?? false;
    await this.#preparation.step(step, agent?.needs_solution ?? false);
    if (!agent) return this.#grade();

    const shell = new Shell(this.#sandbox, { user: step.agent.user, env: agent.env }, rules.max_output_chars);
    await shell.start();
    const progress = {
      messages: agent.harness.open(step.instruction),
      steps: 0,
      usage: { prompt_tokens: 0, completion_tokens: 0 },
    };
    this.#conversations.push(progress);
    this.#tools = agent.harness.tools;
    if (agent.conversation.sequence) this.#sequences.push(agent.conversation.sequence);

    const timeLimit_s = (step.agent.timeout_s ?? Number.POSITIVE_INFINITY) * rules.timeout_multiplier;
    this.#stop = 'sandbox_died';
    this.#stop = await converse(agent, shell, progress, timeLimit_s, this.#signal);
    if (this.#stop === 'context_limit' && progress.steps === 0) {
      throw new Outage('model', "The first prompt and max_tokens do not fit in the model's context.");
    }
    const isGraded = this.#stop === 'submitted' || rules.unsubmitted === 'grade';
    return isGraded ? this.#grade() : { outcome: { kind: 'graded', reward: 0 }, log: '' };
  }

  async #grade(): Promise<Verdict> {
    const { task, rules } = this.#spec;
    const { verifier } = this.step;
    const gradeIn = async (sandbox: Sandbox) => {
      await handOver(
        this.#sandbox,
        sandbox === this.#sandbox ? undefined : sandbox,
        verifier,
        this.step === task.steps.at(-1),
      );
      return grade(
        sandbox,
        task,
        this.step,
        verifier.timeout_s * rules.timeout_multiplier,
        this.#preparation.imageTests,
      );
    };
    if (!verifier.environment) return gradeIn(this.#sandbox);

    const verifierTask = { ...task, environment: verifier.environment };
    return withSandbox(
      this.#openSandbox(verifierTask, this.#signal, { companion: true }),
      this.#signal,
      async (sandbox) => {
        await new Preparation(sandbox, verifierTask, this.#signal).environment(verifier.user).catch((error) => {
          // No agent has been in this sandbox.
          throw new Outage('verifier', `The verifier's own sandbox does not start: ${error.message}`);
        });
        return gradeIn(sandbox);
      },
    );
  }

  /** Once an agent could have acted, a dead sandbox or a failed set-up may be its doing. Before that, it is an outage. */
  #blame(error: unknown): Verdict {
    const cause =
      error instanceof SandboxDied ? 'sandbox_died' : error instanceof SetUpFailed ? 'setup_failed' : undefined;
    const couldHaveActed = this.step !== this.#spec.task.steps[0] || this.#conversations.some(({ steps }) => steps > 0);
    if (!cause || !couldHaveActed) throw error;
    return { outcome: { kind: 'ungraded', cause, detail: (error as Error).message }, log: '' };
  }
}
