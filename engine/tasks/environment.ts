import type { EnvironmentToml } from '../../schemas/task-toml.ts';
import { UsageError } from '../errors.ts';
import { defineCompose } from './compose.ts';
import { digestFiles, filesIn, hasFile, type TaskFile } from './files.ts';
import type { Environment } from './task.ts';

export const cannotProvide = (features: string[]) =>
  new UsageError(`asks for what tmax cannot provide: ${features.join(', ')}`);

export const networkMode = (toml: EnvironmentToml) =>
  toml.network_mode ?? (toml.allow_internet ? 'public' : 'no-network');

export const isBuildable = (files: TaskFile[], folder: string): boolean =>
  ['Dockerfile', 'docker-compose.yaml'].some((name) => hasFile(files, `${folder}/${name}`));

export function defineEnvironment(toml: EnvironmentToml, files: TaskFile[], folder: string): Environment {
  refuseUnsupported(toml);
  const { docker_image, build_timeout_sec, cpus, workdir, env, healthcheck } = toml;
  const context = filesIn(files, folder);
  if (!docker_image && !isBuildable(files, folder))
    throw new UsageError(`needs ${folder}/Dockerfile, or docker_image in task.toml`);
  return {
    folder,
    compose: defineCompose(files, folder),
    image: docker_image ? { name: docker_image } : { context: digestFiles(context) },
    seeded: folder === 'environment' && !isBuildable(files, folder) && context.length > 0,
    build_timeout_s: build_timeout_sec,
    network: networkMode(toml) === 'public',
    cpus,
    memory_mb: megabytes(toml, 'memory'),
    storage_mb: megabytes(toml, 'storage'),
    workdir,
    env,
    healthcheck,
  };
}

function refuseUnsupported(toml: EnvironmentToml): void {
  const asked = Object.entries({
    [`the operating system "${toml.os}"`]: toml.os.toLowerCase() !== 'linux',
    GPUs: toml.gpus > 0,
    'a TPU': toml.tpu,
    'MCP servers': toml.mcp_servers.length > 0,
    'skills (skills_dir)': toml.skills_dir,
    'a network allowlist': networkMode(toml) === 'allowlist',
  }).flatMap(([feature, isAsked]) => (isAsked ? [feature] : []));
  if (asked.length > 0) throw cannotProvide(asked);
}

/** `memory_mb = 2048` was once `memory = "2G"`. */
function megabytes(toml: EnvironmentToml, key: 'memory' | 'storage'): number | undefined {
  const [size, stated] = [toml[key], toml[`${key}_mb`]];
  if (!size) return stated;
  const value = Math.floor(Number.parseFloat(size) * (/g/i.test(size) ? 1024 : /k/i.test(size) ? 1 / 1024 : 1));
  if ((stated ?? value) !== value) throw new UsageError(`task.toml: ${key} and ${key}_mb disagree`);
  return value;
}
