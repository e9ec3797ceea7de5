import { join } from 'node:path';
import { Readable } from 'node:stream';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { runScript, type ScriptResult } from '../sandbox/script.ts';
import { archive } from '../tasks/archive.ts';
import type { Step, Task, Verifier } from '../tasks/task.ts';
import { shellQuote } from '../text.ts';
import type { Verdict } from './outcome.ts';
import { verdictOf } from './verdict.ts';

const LOG_BYTES = 64 * 1024;

/** Whatever the agent left in these folders goes first, a planted reward included. */
function install({ sealed, tests }: Verifier, archives: number): string {
  const [testsMode, logsMode] = sealed ? [700, 700] : [755, 777];
  // With -i, tar reads on past the end of one archive into the next.
  const upload = `rm -rf /tests && mkdir -m ${testsMode} /tests && tar -xo${archives > 1 ? 'i' : ''}f - -C /tests`;
  // A folder that a sidecar shares is emptied, though it cannot be removed.
  return `rm -rf /logs/verifier 2>/dev/null; mkdir -p -m ${logsMode} /logs/verifier &&
  ! compgen -G '/logs/verifier/reward.*' && ${tests.length > 0 ? upload : 'chmod +x /tests/test.sh'} || exit`;
}

/** Prints the two reward files and the log, each after a NUL. Output goes to a file, where daemons can keep it open. */
const verify = (workdir: string) => `cd ${shellQuote(workdir)} 2>/dev/null
/tests/test.sh </dev/null >>/logs/verifier/test-stdout.txt 2>&1
for file in /logs/verifier/reward.{json,txt}; do
  text=; [[ -f $file ]] && IFS= read -r -d '' -n 16384 text <$file; printf '\\0%s' "$text"
done
printf '\\0'; tail -c ${LOG_BYTES} /logs/verifier/test-stdout.txt`;

async function* archives(task: Task, folders: string[], imageTests?: Buffer) {
  if (imageTests) yield imageTests;
  for (const folder of folders) yield* await archive(join(task.folder, folder));
}

/** Uploads the tests and runs them in a fresh process. Servers that the agent started are still there. */
export async function grade(
  sandbox: Sandbox,
  task: Task,
  { verifier, instruction }: Step,
  timeout_s: number,
  imageTests?: Buffer,
): Promise<Verdict> {
  const { env, tests, user = sandbox.defaultUser } = verifier;
  const stdin = tests.length > 0 ? Readable.from(archives(task, tests, imageTests)) : undefined;
  const installation = install(verifier, tests.length + Number(imageTests !== undefined));
  const asRoot = { user: 'root', is_tidy: true, timeout_s, stdin };

  let result: ScriptResult;
  if (['', 'root', '0'].includes(user)) {
    result = await runScript(sandbox, `${installation}\n${verify(sandbox.workdir)}`, { ...asRoot, env });
  } else {
    result = await runScript(sandbox, `${installation}\nchown -R ${shellQuote(user)} /tests /logs/verifier`, asRoot);
    if (result.exit_code === 0) result = await runScript(sandbox, verify(sandbox.workdir), { user, env, timeout_s });
  }

  if (result.timed_out) {
    return {
      outcome: { kind: 'ungraded', cause: 'verifier_timeout', detail: `It ran for over ${timeout_s} s.` },
      log: '',
    };
  }
  const [complaint = '', reward_json = '', reward_txt = '', ...logParts] = result.output.split('\0');
  if (logParts.length === 0) {
    const detail = `It exited with status ${result.exit_code}. ${complaint.slice(-500)}`.trim();
    return { outcome: { kind: 'ungraded', cause: 'verifier_not_started', detail }, log: complaint };
  }
  const log = logParts.join('');
  return { outcome: verdictOf({ reward_json, reward_txt, log }, instruction), log };
}
