import { stringify } from 'smol-toml';
import { type TaskFile, textFile } from '../tasks/files.ts';

interface Layout {
  metadata: object;
  instruction: string;
  agent_timeout_s: number;
  verifier_timeout_s: number;
  /** Further keys of task.toml's `[environment]`. */
  environment: object;
  memory_mb: number;
  /** By path in the task. A path that ends in "/" is an empty folder. */
  files: Record<string, string>;
}

/** Every generated task is a Harbor task with no network, whose verifier is root and whose agent is not. */
export function layOut({ metadata, instruction, environment, files, ...limits }: Layout): TaskFile[] {
  const config = {
    schema_version: '1.4',
    metadata: { ...metadata, sealed_verifier: true },
    agent: { user: 'agent', timeout_sec: limits.agent_timeout_s },
    verifier: { user: 'root', timeout_sec: limits.verifier_timeout_s },
    environment: { ...environment, workdir: '/app', network_mode: 'no-network', memory_mb: limits.memory_mb },
  };
  const all = { 'task.toml': stringify(config), 'instruction.md': `${instruction.trim()}\n`, ...files };
  return Object.entries(all).map(([path, text]) =>
    path.endsWith('/') ? { path: path.slice(0, -1), type: 'folder' } : textFile(path, text),
  );
}
