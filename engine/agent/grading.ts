import { join } from 'node:path';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { runScript } from '../sandbox/script.ts';
import { archive } from '../tasks/archive.ts';
import type { Task } from '../tasks/task.ts';
import { shellQuote } from '../text.ts';
import type { Outcome } from './outcome.ts';
import { verdictOf } from './verdict.ts';

const LOG_BYTES = 64 * 1024;

/** Whatever the agent left in these folders goes first, a planted reward included. */
const install = (sealed: boolean) => `rm -rf /tests /logs/verifier
mkdir -p -m ${sealed ? 700 : 755} /tests && mkdir -p -m ${sealed ? 700 : 777} /logs/verifier &&
  tar -xof - -C /tests || exit`;

/** Prints the two reward files and the log, each after a NUL. Output goes to a file, where daemons can keep it open. */
const verify = (workdir: string) => `cd ${shellQuote(workdir)} 2>/dev/null
/tests/test.sh </dev/null >>/logs/verifier/test-stdout.txt 2>&1
for file in /logs/verifier/reward.{json,txt}; do
  text=; [[ -f $file ]] && IFS= read -r -d '' -n 16384 text <$file; printf '\\0%s' "$text"
done
printf '\\0'; tail -c ${LOG_BYTES} /logs/verifier/test-stdout.txt`;

/** Uploads the tests and runs them in a fresh process. Servers that the agent started are still there. */
export async function grade(
  sandbox: Sandbox,
  task: Task,
  timeoutMultiplier: number,
): Promise<{ outcome: Outcome; log: string }> {
  const { env, sealed } = task.verifier;
  const timeout_s = task.verifier.timeout_s * timeoutMultiplier;
  const user = task.verifier.user ?? sandbox.defaultUser;
  const upload = { user: 'root', timeout_s, stdin: await archive(join(task.folder, 'tests')) };

  let result: Awaited<ReturnType<typeof runScript>>;
  if (['', 'root', '0'].includes(user)) {
    result = await runScript(sandbox, `${install(sealed)}\n${verify(sandbox.workdir)}`, { ...upload, env });
  } else {
    result = await runScript(sandbox, `${install(sealed)}\nchown -R ${shellQuote(user)} /tests /logs/verifier`, upload);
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
  return { outcome: verdictOf({ reward_json, reward_txt, log }), log };
}
