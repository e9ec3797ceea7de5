import { posix } from 'node:path';
import type { Artifact } from '../../schemas/task-toml.ts';
import { Outage } from '../errors.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { runScript, spawnScript } from '../sandbox/script.ts';
import type { Verifier } from '../tasks/task.ts';
import { shellQuote } from '../text.ts';

const TRANSFER_TIMEOUT_S = 600;
const NOT_RUNNABLE = [126, 127];

const pack = (path: string, { exclude }: Artifact) => {
  const [parent, name] = [shellQuote(posix.dirname(path)), shellQuote(`./${posix.basename(path)}`)];
  const excluded = exclude.map((pattern) => shellQuote(`--exclude=${pattern}`)).join(' ');
  return `exec 2>/dev/null; cd ${parent} && [ -e ${name} ] || exit 0; tar -cf - ${excluded} ${name}`;
};

/**
 * The agent may have written the archive itself. So it is opened in a folder of its own, loses its devices
 * and any link that leaves that folder, and gives up only the one path that was asked for.
 */
const unpack = (path: string) => `staging=$(mktemp -d) && cd "$staging" && tar -xof - || exit
item=$PWD/${shellQuote(posix.basename(path))}; target=${shellQuote(path)}
find . ! -type f ! -type d -print0 | while IFS= read -r -d '' other; do
  [[ -L $other && $(readlink "$other") != /* && $(readlink -f "$other") == "$item"/* ]] || rm -f "$other"
done
if [[ -d $item ]]; then
  mkdir -p "$target" && find "$target" -mindepth 1 -delete && cp -a "$item/." "$target"
elif [[ -f $item ]]; then
  mkdir -p "\${target%/*}/" && rm -rf "$target" && mv "$item" "$target"
fi
rm -rf "$staging"`;

/**
 * Runs the collect hooks, and copies the artifacts to a separate verifier if there is one.
 * As in Harbor, a hook that fails or an artifact that is missing is left for the verifier to judge.
 */
export async function handOver(
  from: Sandbox,
  to: Sandbox | undefined,
  verifier: Verifier,
  isLastStep: boolean,
): Promise<void> {
  const gather = async (isWanted: (entry: { service?: string }) => boolean) => {
    for (const { command, service, user, timeout_sec } of verifier.collect.filter(isWanted)) {
      const script = service ? command : `cd ${shellQuote(from.workdir)}\n${command}`;
      await runScript(from, script, { service, user: user?.toString(), timeout_s: timeout_sec });
    }
    if (to) for (const artifact of verifier.artifacts.filter(isWanted)) await copy(from, to, artifact);
  };
  const inSidecar = ({ service }: { service?: string }) => service !== undefined;

  await gather((entry) => !inSidecar(entry));
  if (![...verifier.collect, ...verifier.artifacts].some(inSidecar)) return;
  // What a sidecar recorded is evidence, so the agent's processes must not still be adding to it.
  if (to && isLastStep) await runScript(from, 'kill -9 -1', { user: 'root', timeout_s: TRANSFER_TIMEOUT_S });
  await gather(inSidecar);
}

async function copy(from: Sandbox, to: Sandbox, artifact: Artifact): Promise<void> {
  const { source, service } = artifact;
  const packer = await spawnScript(from, pack(posix.resolve(from.workdir, source), artifact), {
    service,
    user: 'root',
  });
  packer.stdin.end();
  let hasEnded = false;
  packer.output.once('end', () => {
    hasEnded = true;
  });
  const options = { user: 'root', stdin: packer.output, timeout_s: TRANSFER_TIMEOUT_S };
  // Reading to the end, whatever the archive holds, is what lets the packer's exit code show a broken connection.
  await runScript(to, `(${unpack(posix.resolve(to.workdir, source))}); cat >/dev/null`, options);
  if (hasEnded && NOT_RUNNABLE.includes(await packer.exitCode()) && service) {
    throw new Outage(
      'sandbox',
      `${source} cannot be copied from the service ${service}, whose image needs sh and tar.`,
    );
  }
}
