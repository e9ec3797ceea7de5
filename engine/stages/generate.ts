import { templateFields, writerFields } from '../../schemas/stages/generate.ts';
import { type Templated, templateJob } from '../generation/template-job.ts';
import { readTemplates, selectFamilies } from '../generation/templates.ts';
import { resolveWriter, type Writer } from '../generation/writer.ts';
import { writerJob } from '../generation/writer-job.ts';
import { baseImageName } from '../hosts/base-image.ts';
import { findYaml } from '../recipe/yaml-file.ts';
import type { StageKind } from './stage.ts';

export type Generate = Templated | Writer;

export const generate: StageKind<'generate', Generate> = {
  async resolve(settings, scope) {
    const { model, templates = 'starter', families: names, count } = settings;
    const strays = Object.keys(model ? templateFields : writerFields).filter((key) => Object.hasOwn(settings, key));
    for (const key of strays) await scope.fault(key, model ? 'cannot be used with model' : 'needs model');
    if (model) return resolveWriter(settings, model, scope);

    const all = await scope.resolve('templates', async (folder) =>
      readTemplates(await findYaml(templates, folder, 'templates')),
    );
    const families = all && names ? await scope.resolve('families', () => selectFamilies(all, names)) : all;
    return { families, count, image: await baseImageName() };
  },

  job: (settings, context) => ('model' in settings ? writerJob(settings, context) : templateJob(settings, context)),
};
