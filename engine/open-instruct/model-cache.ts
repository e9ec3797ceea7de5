import { mkdir, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readJson } from '../store/store.ts';

const COMMIT = '0'.repeat(40);
/** By finding this in a model's name, the trainer decides how to rename weights for vLLM. */
const RENAMED = /qwen3\.[56]/i;

export interface CachedModel {
  model: string;
  /** The trainer's parser for this family's tool calls. */
  tool_parser: string;
}

/** `repo` is kept as the name unless the trainer would draw the wrong conclusion from it. */
export async function describeModel(folder: string, repo?: string): Promise<CachedModel> {
  const { model_type = '' } = await readJson<{ model_type?: string }>(join(folder, 'config.json'));
  const isQwen35 = model_type.startsWith('qwen3_5');
  const ours = isQwen35 ? 'tmax/qwen3.5-start' : 'tmax/start';
  return {
    model: repo && RENAMED.test(repo) === isQwen35 ? repo : ours,
    tool_parser: isQwen35 ? 'vllm_qwen3_xml' : 'vllm_hermes',
  };
}

/**
 * The trainers hand any model's name to the Hub's downloader, which refuses a path. So the folder is
 * put into a Hub cache of its own, for them to read offline. That also pins it, and needs no token.
 */
export async function writeModelCache(cache: string, name: string, folder: string): Promise<void> {
  const repo = join(cache, `models--${name.replace('/', '--')}`);
  for (const part of ['refs', 'snapshots']) await mkdir(join(repo, part), { recursive: true });
  await writeFile(join(repo, 'refs', 'main'), COMMIT);
  await symlink(folder, join(repo, 'snapshots', COMMIT));
}
