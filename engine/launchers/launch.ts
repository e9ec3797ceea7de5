import type { Gpus } from '../../schemas/gpus.ts';
import type { Launcher } from './launcher.ts';

const launchers: Record<Gpus['launcher'], () => Promise<Launcher>> = {
  local: async () => (await import('./local.ts')).local,
  docker: async () => (await import('./docker.ts')).docker,
  slurm: async () => (await import('./slurm.ts')).slurm,
  srun: async () => (await import('./slurm.ts')).srun,
  beaker: async () => (await import('./beaker.ts')).beaker,
};

export const launch: Launcher = async (request, context) =>
  (await launchers[context.settings.launcher]())(request, context);
