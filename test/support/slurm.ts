import { access, mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { hostname, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import { onPath } from '../../engine/hosts/commands.ts';
import { install } from './engines.ts';

/** The second node's host name, which needs no entry in /etc/hosts. */
export const FAR_HOST = '127.0.0.2';

const configuration = (folder) => `ClusterName=test
SlurmctldHost=${hostname().split('.')[0]}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
KillWait=10
MinJobAge=3600
MailProg=/bin/true
StateSaveLocation=${folder}/state
SlurmdSpoolDir=${folder}/spool-%n
SlurmctldPidFile=${folder}/controller.pid
SlurmdPidFile=${folder}/%n.pid
NodeName=near NodeHostname=near NodeAddr=127.0.0.1 Port=7001 CPUs=8 Gres=gpu:4
NodeName=far NodeHostname=far NodeAddr=${FAR_HOST} Port=7002 CPUs=8 Gres=gpu:4
PartitionName=one Nodes=near Default=YES
PartitionName=two Nodes=near,far
`;

/**
 * A real Slurm, in a network namespace that has only loopback. Its default partition has one node, and the
 * partition "two" a second one under another host name. Each has four GPUs that are devices in name only. It needs root.
 */
export async function startSlurm() {
  await install({ slurmctld: 'slurmctld', slurmd: 'slurmd', sbatch: 'slurm-client', ip: 'iproute2' });
  const folder = await mkdtemp(join(tmpdir(), 'tmax-s-'));
  const env = { SLURM_CONF: join(folder, 'slurm.conf'), PATH: `${folder}/bin:${process.env.PATH}` };
  await Promise.all(['bin', 'state', 'spool-near', 'spool-far'].map((name) => mkdir(join(folder, name))));
  await writeFile(env.SLURM_CONF, configuration(folder));
  await writeFile(join(folder, 'gres.conf'), `Name=gpu File=${folder}/gpu[0-3]\n`);
  for (const index of [0, 1, 2, 3]) await execa('mknod', [join(folder, `gpu${index}`), 'c', '1', '3']);

  // Slurm resolves nothing on a host whose only address is 127.0.0.1.
  const script = `ip link set lo up; ip address add ${FAR_HOST}/8 dev lo; touch $0/up
slurmctld -D & controller=$!
slurmd -D -N near & near=$!
unshare --uts sh -c 'echo ${FAR_HOST} >/proc/sys/kernel/hostname; exec slurmd -D -N far' & far=$!
read _; kill $controller $near $far; wait`;
  const daemons = execa('unshare', ['--net', 'sh', '-c', `exec >$0/log 2>&1; ${script}`, folder], {
    env: { SLURM_CONF: env.SLURM_CONF },
    reject: false,
    // Its input ends with this process, and it then stops the daemons.
    cleanup: false,
  });
  const enter = ['nsenter', `--net=/proc/${daemons.pid}/ns/net`];
  for (const name of ['sbatch', 'squeue', 'scancel', 'scontrol', 'sinfo']) {
    const wrapper = `#!/bin/sh\nexec ${enter.join(' ')} ${await onPath(name)} "$@"\n`;
    await writeFile(join(folder, 'bin', name), wrapper, { mode: 0o755 });
  }

  const command = async (program, ...args) => (await execa(program, args, { env })).stdout;
  /** Jobs in any state, oldest first. */
  const jobs = async (...filters) =>
    (await command('squeue', '-h', '--states=all', '--sort=i', '--format=%i|%T|%Z', ...filters))
      .split('\n')
      .filter(Boolean)
      .map((line) => line.split('|'))
      .map(([id, state, cwd]) => ({ id, state, cwd }));
  const stop = async () => {
    await command('scancel', '--me');
    while (await command('squeue', '-h')) await sleep(200);
    daemons.stdin.end();
    await daemons;
    await rm(folder, { recursive: true, force: true });
  };

  const idle = () => access(join(folder, 'up')).then(() => command('sinfo', '-h', '-p', 'two', '-o', '%D %t'));
  for (const deadline = Date.now() + 60_000; (await idle().catch(() => '')) !== '2 idle'; await sleep(500)) {
    if (Date.now() < deadline) continue;
    daemons.stdin.end();
    throw new Error(`Slurm did not start: ${(await readFile(join(folder, 'log'), 'utf8')).slice(-3000)}`);
  }
  return { env, enter, command, jobs, stop };
}
