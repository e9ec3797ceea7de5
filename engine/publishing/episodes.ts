import { conversationsOf, type Episode, scoreOf, type Transcript } from '../agent/outcome.ts';
import type { Manifest } from '../stages/stage.ts';
import type { Store } from '../store/store.ts';
import { type Columns, writeSplit } from './parquet.ts';

const COLUMNS: Columns = {
  task: 'text',
  task_digest: 'text',
  attempt: 'integer',
  conversation: 'integer',
  reward: 'number',
  outcome: 'text',
  stop: 'text',
  turns: 'integer',
  prompt_tokens: 'integer',
  completion_tokens: 'integer',
  saw_solution: 'boolean',
  messages: [
    {
      role: 'text',
      content: 'text',
      reasoning_content: 'text',
      tool_calls: [{ id: 'text', type: 'text', function: { name: 'text', arguments: 'text' } }],
      tool_call_id: 'text',
    },
  ],
  tools: 'text',
};

export const keptEpisodes = ({ episodes = [] }: Manifest) => episodes.filter(({ outcome }) => outcome.kind !== 'lost');

/** A row for each conversation. The verifier's output often shows the answer, so it counts as truth. */
export function writeEpisodes(
  root: string,
  store: Store,
  manifest: Manifest,
  includeTruth: boolean,
  signal: AbortSignal,
) {
  const columns: Columns = includeTruth ? { ...COLUMNS, verifier_log: 'text' } : COLUMNS;
  return writeSplit(root, columns, keptEpisodes(manifest), async ({ task, digest, attempt, ref }) => {
    signal.throwIfAborted();
    const [{ outcome, stop, steps, usage, saw_solution = false }, transcript] = await Promise.all([
      store.read<Episode>(ref, 'episode.json'),
      store.read<Transcript>(ref, 'transcript.json'),
    ]);
    return conversationsOf(transcript).map((messages, conversation) => ({
      ...{ task, task_digest: digest, attempt, conversation, stop, turns: steps, ...usage, saw_solution, messages },
      reward: scoreOf(outcome),
      outcome: outcome.kind === 'graded' ? outcome.kind : outcome.cause,
      tools: transcript.tools && JSON.stringify(transcript.tools),
      verifier_log: transcript.verifier_log,
    }));
  });
}
