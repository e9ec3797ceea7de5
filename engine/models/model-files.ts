import { UsageError } from '../errors.ts';

const SETTINGS = [
  'chat_template.jinja',
  'config.json',
  'generation_config.json',
  'preprocessor_config.json',
  'processor_config.json',
  'special_tokens_map.json',
  'tokenizer.json',
  'tokenizer.model',
  'tokenizer_config.json',
  'video_preprocessor_config.json',
];

/** What loading a model reads. A new README or an ONNX copy changes no result. */
export const isModelFile = (name: string): boolean =>
  SETTINGS.includes(name) || /^model[^/]*\.safetensors(\.index\.json)?$/.test(name);

export function checkComplete(model: string, names: string[]): void {
  const missing = ['config.json', 'tokenizer.json'].filter((name) => !names.includes(name));
  if (!names.some((name) => name.endsWith('.safetensors'))) missing.push('model.safetensors');
  if (missing.length > 0) throw new UsageError(`${model} has no ${missing.join(' and no ')}`);
}
