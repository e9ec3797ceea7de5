import { runEpisode } from '../agent/episode.ts';
import { isPass, scoreOf } from '../agent/outcome.ts';
import { loadSolver, resolveHarness } from '../agent/solver.ts';
import { once } from '../collections.ts';
import { Outage } from '../errors.ts';
import type { WorkContext } from '../stages/stage.ts';
import type { Task, TaskRef } from '../tasks/task.ts';

/** Why a task is not kept. */
export const FLAWS = {
  unreadable_reply: 'the reply cannot be read',
  request_refused: "the server refuses the request, or it does not fit in the model's context",
  broken_build: 'its image does not build',
  broken_services: 'its services do not start',
  wrong_initial_state: 'its initial state does not hold',
  unrecoverable_fixture: 'the planted truth cannot be recovered from its fixture',
  unsealed: 'the agent could tamper with its verifier',
  leaked_answer: 'it gives away what should be private',
  broken_verifier: 'its verifier gives no verdict',
  passes_untouched: 'its verifier passes when nothing has been done',
  solution_fails: 'its reference solution fails',
  flaky: 'its reference solution passes only some of the time',
} as const;
export type Flaw = keyof typeof FLAWS;

/** What a gate found. A gate that cannot tell, because something outside the task failed, throws an `Outage`. */
export interface Finding {
  flaw?: Flaw;
  evidence: string;
}

/** How a stage's result names a generated task. */
export interface GatedTask extends TaskRef {
  /** The gates that it passed. */
  gates: string[];
}

const EVIDENCE_CHARS = 4000;
export const excerpt = (log: string): string => log.slice(-EVIDENCE_CHARS).trim();

const rules = { max_output_chars: 2000, timeout_multiplier: 1, unsubmitted: 'grade' } as const;

const players = once(async () => ({
  nop: await loadSolver({ player: 'nop', rules }),
  oracle: await loadSolver({ player: 'oracle', harness: await resolveHarness('bash_tool', '.'), rules }),
}));

export async function play(player: 'nop' | 'oracle', task: Task, { openSandbox, signal }: WorkContext) {
  const played = await runEpisode((await players())[player](task, 0), openSandbox, signal);
  if ('kind' in played) throw new Outage(played.cause, played.detail);
  const { outcome } = played.episode;
  const { messages, verifier_log } = played.transcript;
  const output = messages.flatMap(({ role, content }) => (role === 'tool' ? [content] : [])).join('\n');
  return { outcome, output, log: excerpt(outcome.kind === 'ungraded' ? outcome.detail : verifier_log) };
}

export async function failsUntouched(task: Task, work: WorkContext): Promise<Finding> {
  const { outcome, log } = await play('nop', task, work);
  if (outcome.kind === 'ungraded') return { flaw: 'broken_verifier', evidence: log };
  return { flaw: scoreOf(outcome) > 0 ? 'passes_untouched' : undefined, evidence: log };
}

/** Each run has a new sandbox. A failure is run again too, to tell a wrong task from a flaky one. */
export async function solutionPasses(task: Task, runs: number, work: WorkContext): Promise<Finding> {
  const logs: { passed?: string; failed?: string } = {};
  for (let run = 0; run < runs; run++) {
    const { outcome, output, log } = await play('oracle', task, work);
    if (isPass(outcome)) logs.passed = log;
    else logs.failed = `The solution printed:\n${excerpt(output)}\n\nThe verifier printed:\n${log}`;
    if (logs.passed !== undefined && logs.failed) return { flaw: 'flaky', evidence: logs.failed };
  }
  if (logs.failed) return { flaw: 'solution_fails', evidence: logs.failed };
  return { evidence: `Passed ${runs} of ${runs} runs.\n${logs.passed}` };
}
