import { mean } from '../collections.ts';
import { parseObject } from '../models/model.ts';
import type { Outcome } from './outcome.ts';

/** What a verifier left behind. A file that it did not write is empty. */
export interface VerifierFiles {
  reward_json: string;
  reward_txt: string;
  log: string;
}

/** The shell's or Python's own words for a test runner that is not there. */
const RUNNER_MISSING =
  /^\S*test\.sh: (line )?\d+: (\S*\/)?(uv|uvx|pytest): ((command )?not found|No such file or directory)$|^\S*python[\d.]*: No module named '?pytest'?$|\/tests\/test\.sh: .*(bad interpreter|cannot execute)/m;
const TESTS_RAN = /test session starts|\b\d+ (passed|failed)\b/;

/** The line that shows that a verifier never reached its tests, if there is one. */
export const neverStarted = (log: string): string | undefined =>
  TESTS_RAN.test(log) ? undefined : RUNNER_MISSING.exec(log)?.[0];

export function verdictOf(files: VerifierFiles): Outcome {
  const outcome = readReward(files);
  if (outcome.kind === 'graded' && outcome.reward > 0) return outcome;
  const evidence = neverStarted(files.log);
  return evidence ? { kind: 'ungraded', cause: 'verifier_not_started', detail: evidence } : outcome;
}

function readReward({ reward_json, reward_txt, log }: VerifierFiles): Outcome {
  const bad = (file: string, text: string): Outcome => {
    return { kind: 'ungraded', cause: 'bad_reward', detail: `${file} holds ${JSON.stringify(text.slice(0, 200))}` };
  };
  if (reward_json.trim()) {
    const rewards = parseObject(reward_json) as Record<string, number>;
    const values = Object.values(rewards);
    if (values.length === 0 || !values.every(Number.isFinite)) return bad('reward.json', reward_json);
    return { kind: 'graded', reward: rewards.reward ?? mean(values), rewards };
  }
  const text = reward_txt.trim();
  if (!text)
    return { kind: 'ungraded', cause: 'no_reward', detail: `The verifier wrote no reward. ${log.slice(-300)}`.trim() };
  const reward = /^[-+.\de]+$/i.test(text) ? Number(text) : Number.NaN;
  return Number.isFinite(reward) ? { kind: 'graded', reward } : bad('reward.txt', text);
}
