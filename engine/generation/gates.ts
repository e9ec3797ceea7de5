import { runEpisode } from '../agent/episode.ts';
import { isPass, type Lost, scoreOf } from '../agent/outcome.ts';
import { loadSolver, resolveHarness } from '../agent/solver.ts';
import { once } from '../collections.ts';
import type { WorkContext } from '../stages/stage.ts';
import type { Task } from '../tasks/task.ts';

const rules = { max_output_chars: 2000, timeout_multiplier: 1, unsubmitted: 'grade' } as const;

const players = once(async () => ({
  nop: await loadSolver({ player: 'nop', rules }),
  oracle: await loadSolver({ player: 'oracle', harness: await resolveHarness('bash_tool', '.'), rules }),
}));

/** A sound task fails untouched and passes with its reference solution. */
export async function runGates(task: Task, { openSandbox, signal }: WorkContext): Promise<Lost | { flaw?: string }> {
  for (const [player, setUp] of Object.entries(await players())) {
    const played = await runEpisode(setUp(task, 0), openSandbox, signal);
    if ('kind' in played) return played;
    const { outcome } = played.episode;
    if (outcome.kind === 'ungraded') return { flaw: `its verifier gives no verdict: ${outcome.detail}` };
    if (player === 'nop' && scoreOf(outcome) > 0) return { flaw: 'its verifier passes when nothing has been done' };
    if (player === 'oracle' && !isPass(outcome)) {
      return { flaw: `its reference solution fails. ${played.transcript.verifier_log.slice(-500)}`.trim() };
    }
  }
  return {};
}
