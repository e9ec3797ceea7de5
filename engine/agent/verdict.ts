import { mean } from '../collections.ts';
import { parseObject } from '../models/model.ts';
import type { Outcome } from './outcome.ts';

/** What a verifier left behind. A file that it did not write is empty. */
export interface VerifierFiles {
  reward_json: string;
  reward_txt: string;
  log: string;
}

const TESTS_RAN = /test session starts|\b\d+ (?:passed|failed)\b/;
/** The shell's words for a `test.sh` that it cannot run, as against a program that `test.sh` calls. */
const SCRIPT_UNRUNNABLE = /^\S*sh: (line \d+: )?\/tests\/test\.sh: (\S+: bad interpreter|cannot execute).*/m;
const UV_FAILED = /^ *(×|error:) Failed to (download|fetch)\b.*/m;
/** The shell's, Python's and uv's words for a test runner that is not there, or cannot be set up. */
const RUNNER_MISSING = new RegExp(
  [
    /^\S*test\.sh: (line )?\d+: (\S*\/)?(uvx?|pytest): ((command )?not found|No such file or directory)$/,
    /^\S*python[\d.]*: No module named '?pytest'?$/,
    UV_FAILED,
  ]
    .map(({ source }) => source)
    .join('|'),
  'm',
);
/** What apt, curl, pip and the script of uv's installer leave when the verifier tried to fetch its runner, and could not. */
const INSTALL_FAILED =
  /^E: |^curl: \(\d+\)|\bcurl: (command )?not found|^ERROR: No matching distribution found for (uv|pytest)|\.local\/bin\/env: No such file/m;
const ASKS_FOR_PACKAGES = /\b(uvx?|dependenc\w+|requirements\.txt|pyproject\.toml)\b/i;
const ASKS_FOR_TOOLS = /\b(uvx?|pytest|(re)?install\w*|dependenc\w+|requirements\.txt|venv|virtual ?env\w*)\b/i;

/**
 * The line that shows that a verifier never reached its tests, if there is one. A missing runner is a wrong answer
 * where the instruction may ask for that runner, unless the verifier tried to install it too.
 */
export function neverStarted(log: string, instruction = ''): string | undefined {
  // SWE-bench's verifier fetches its log parser after the tests, so only what follows the last of them counts.
  const uvFailure = UV_FAILED.exec(log.split(TESTS_RAN).at(-1) ?? '')?.[0].trim();
  if (uvFailure && !ASKS_FOR_PACKAGES.test(instruction)) return uvFailure;
  if (TESTS_RAN.test(log)) return undefined;
  const mayBeTheTask = ASKS_FOR_TOOLS.test(instruction) && !INSTALL_FAILED.test(log);
  return (SCRIPT_UNRUNNABLE.exec(log) ?? (mayBeTheTask ? undefined : RUNNER_MISSING.exec(log)))?.[0].trim();
}

/** The last words of apt, pip and curl when they cannot fetch something. curl's count only for a host with a domain. */
const FETCH_FAILED =
  /^E: (Failed to fetch|Unable to (fetch|locate package|acquire)|Some index files failed|dpkg was interrupted)|^ERROR: No matching distribution found|^curl: \(\d+\) (?:Could not resolve host:|Failed to connect to) (?<host>[\w.-]+\.[a-z]{2,})\b/;
const ASKS_FOR_ACCESS = /\b(apt|dpkg|pip|dns|proxy)\b/i;

/** Under `set -e`, a verifier that cannot fetch its tools ends there, and writes no reward. */
function endedOnFetch(log: string, instruction = ''): string | undefined {
  const lastLine = log.trimEnd().split('\n').at(-1) ?? '';
  const failure = FETCH_FAILED.exec(lastLine);
  if (!failure || TESTS_RAN.test(log) || ASKS_FOR_ACCESS.test(instruction)) return undefined;
  const host = failure.groups?.host;
  return (host ? instruction.includes(host) : ASKS_FOR_TOOLS.test(instruction)) ? undefined : lastLine;
}

/** Turns a zero that no test stands behind into an ungraded outcome. */
export function checkedAgainstLog(outcome: Outcome, log: string, instruction?: string): Outcome {
  if (outcome.kind === 'graded' && outcome.reward > 0) return outcome;
  const wroteNothing = outcome.kind === 'ungraded' && outcome.cause === 'no_reward';
  const evidence = neverStarted(log, instruction) ?? (wroteNothing ? endedOnFetch(log, instruction) : undefined);
  return evidence ? { kind: 'ungraded', cause: 'verifier_not_started', detail: evidence.slice(0, 500) } : outcome;
}

export const verdictOf = (files: VerifierFiles, instruction?: string): Outcome =>
  checkedAgainstLog(readReward(files), files.log, instruction);

/** The outcome for named rewards, unless there are none or one is no finite number. As in Harbor, true is 1. */
export function gradedBy(given: Record<string, number | boolean>): Outcome | undefined {
  const rewards = Object.fromEntries(
    Object.entries(given).map(([key, value]) => [key, typeof value === 'boolean' ? Number(value) : value]),
  );
  const values = Object.values(rewards);
  if (values.length === 0 || !values.every(Number.isFinite)) return undefined;
  return { kind: 'graded', reward: rewards.reward ?? mean(values), rewards };
}

function readReward({ reward_json, reward_txt, log }: VerifierFiles): Outcome {
  const bad = (file: string, text: string): Outcome => {
    return { kind: 'ungraded', cause: 'bad_reward', detail: `${file} holds ${JSON.stringify(text.slice(0, 200))}` };
  };
  if (reward_json.trim())
    return gradedBy(parseObject(reward_json) as Record<string, number>) ?? bad('reward.json', reward_json);
  const text = reward_txt.trim();
  if (!text)
    return { kind: 'ungraded', cause: 'no_reward', detail: `The verifier wrote no reward. ${log.slice(-300)}`.trim() };
  const reward = /^[-+.\de]+$/i.test(text) ? Number(text) : Number.NaN;
  return Number.isFinite(reward) ? { kind: 'graded', reward } : bad('reward.txt', text);
}
