/** What runs on a GPU host. It is bash, because an image or a compute node need not have anything else. */
import { shellQuote } from '../text.ts';
import type { JobProcess } from './launcher.ts';

export const shellCommand = (words: string[]): string => words.map(shellQuote).join(' ');

/**
 * Becomes the command, and stops its whole process group when the input ends, as it does if the parent is killed.
 * It must be started as the leader of that group.
 */
export const tethered = (command: string[]): string => `
exec 3<&0
(
  trap '' TERM
  read -r _ <&3
  kill -TERM 0
  for _ in {1..200}; do kill -0 $$ || break; sleep 0.2; done
  kill -KILL 0
) >/dev/null 2>&1 &
exec ${shellCommand(command)} 3<&-
`;

/** Counts among the GPUs that the scheduler or the user has left visible, which need not start at 0. */
const selectGpus = ({ first, count }: { first: number; count: number }) => `
IFS=, read -ra visible <<<"\${CUDA_VISIBLE_DEVICES-$(echo {0..63} | tr ' ' ,)}"
if ((\${#visible[@]} > 0 && \${#visible[@]} < ${first + count})); then
  echo "It needs ${first + count} GPUs on $HOSTNAME, where CUDA_VISIBLE_DEVICES is $CUDA_VISIBLE_DEVICES." >&2
  exit 2
fi
export CUDA_VISIBLE_DEVICES=$(echo "\${visible[@]:${first}:${count}}" | tr ' ' ,)`;

export const processScript = ({ command, cwd, env = {}, gpus, log }: JobProcess): string =>
  [
    `exec >>${shellQuote(log)} 2>&1`,
    gpus && selectGpus(gpus),
    ...Object.entries(env).map(([name, value]) => `export ${shellQuote(`${name}=${value}`)}`),
    cwd && `cd ${shellQuote(cwd)} || exit`,
    tethered(command),
  ]
    .filter(Boolean)
    .join('\n');

/**
 * Holds one node of a job. The worker keeps rewriting `lease` with a new beat, and names in it the folder
 * of scripts to run. The node leaves when the beat stops, by its own clock, or when the job's folder is gone.
 */
export const NODE_SCRIPT = `
cd "$(dirname "$0")" || exit
rank=\${TMAX_NODE_RANK:-\${SLURM_PROCID:-0}}
publish() { echo "$2" >"$1.draft" && mv "$1.draft" "$1"; }

start() {
  for script in "$1/$rank".*.sh; do
    [[ -e $script ]] || continue
    { setsid bash "$script"; publish "$script.exit" $?; } <&0 &
  done
  wait
}
stop() {
  exec 3>&-
  [[ $starter ]] && wait "$starter"
  starter=
}
trap stop EXIT
trap 'exit 143' TERM

publish "$rank.host" "$HOSTNAME"
running=none last= heard=$SECONDS patience=600
while [[ -e $PWD/node.sh ]]; do
  if read -r beat timeout wanted <lease && [[ $beat != "$last" ]]; then
    last=$beat patience=$timeout
    if [[ $wanted != "$running" ]]; then
      stop
      running=$wanted
      exec 3> >(start "$wanted")
      starter=$!
    fi
    heard=$SECONDS
  fi
  ((SECONDS - heard > patience)) && break
  sleep 0.5
done
echo "No worker holds this job, so it frees $HOSTNAME."
`;
