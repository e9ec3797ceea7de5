import assert from 'node:assert';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import { checkFolder, publishToFolder } from '../publishing/folder.ts';
import type { Destination, Provenance, Publication, Subject } from '../publishing/publication.ts';
import type { Scope } from '../recipe/scope.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import { withScratch } from '../store/scratch.ts';
import { itemRef } from '../store/store.ts';
import type { StageContext, StageKind, WorkContext } from './stage.ts';

const VERSION = 1;

type Settings = StageSettings<'publish'>;

export const publish: StageKind<'publish', Publication> = {
  async resolve(settings, scope) {
    const { license, include_truth, include_inputs } = settings;
    const scores: string[] = [];
    for (const [index, name] of (Array.isArray(settings.scores) ? settings.scores : []).entries())
      scores.push(
        await scope.stage(['scores', String(index)], name, scope.gives(name) === 'episodes' ? 'episodes' : 'scores'),
      );
    const [subject, destination] = [await subjectOf(settings, scope), await destinationOf(settings, scope)];
    for (const keys of [
      ['tasks', 'episodes', 'model'],
      ['repo', 'folder'],
    ]) {
      const given = keys.filter((key) => key in settings);
      if (given.length !== 1)
        await scope.fault(given[1] ?? keys[0] ?? '', `exactly one of ${keys.join(', ')} is needed`);
    }
    return { subject, destination, scores, license, include_truth, include_inputs };
  },

  job({ provenance, ...settings }, context) {
    assert(provenance, 'A recipe is loaded with the provenance of what it publishes.');
    const { store, input, generation } = context;
    const { subject, destination } = settings;
    const results = provenance.lineage.map(({ name }) => keyOf(input(name)));
    const weights = 'model' in subject ? locateWeights(subject.model, context).id : undefined;
    const item = `${itemRef('published', keyOf({ VERSION, generation, settings, provenance, results, weights }))}.json`;
    const perform = async (_: number[], work: WorkContext) => {
      await store.commitJson(item, await deliver({ ...settings, provenance }, context, work.signal));
      work.emit({ event: 'item' });
    };
    const place = 'repo' in destination ? destination.repo : displayPath(destination.folder);
    return {
      identity: { item },
      reuseCaveat: `If ${place} has been changed or deleted since it was published, use --fresh.`,
      work: () => [{ resource: 'workflows', unit: 'publication', items: [item], perform }],
      finish: async () => ({
        metrics: { ...(await store.read<object>(item)), unpublished_inputs: provenance.missing.length },
      }),
    };
  },
};

async function subjectOf({ tasks, episodes, model }: Settings, scope: Scope): Promise<Subject> {
  if (tasks !== undefined) return { tasks: await scope.stage('tasks', tasks, 'tasks') };
  if (episodes !== undefined) return { episodes: await scope.stage('episodes', episodes, 'episodes') };
  const source = model === undefined ? undefined : await scope.model('model', model);
  if (source && source.provider !== 'stage') await scope.fault('model', `"${model}" is not a training stage`);
  return { model: source } as Subject;
}

async function destinationOf({ repo = '', folder, private: isPrivate }: Settings, scope: Scope): Promise<Destination> {
  if (folder === undefined) return { repo, private: isPrivate ?? true, endpoint: process.env.HF_ENDPOINT };
  if (isPrivate !== undefined) await scope.fault('private', 'is only for a repo');
  return scope.resolve('folder', async (from) => {
    await checkFolder(resolvePath(from, folder));
    return { folder: resolvePath(from, folder) };
  });
}

/** Returns where the publication is. */
async function deliver(
  publication: Publication & { provenance: Provenance },
  context: StageContext,
  signal: AbortSignal,
): Promise<object> {
  const { filesUnder, isPublished, writeContents } = await import('../publishing/contents.ts');
  const { destination, subject } = publication;
  const write = (root: string) => writeContents(root, publication, context, signal);
  if ('folder' in destination) {
    await publishToFolder(destination.folder, write);
    return destination;
  }
  const { upload } = await import('../hub/upload.ts');
  const { repo } = destination;
  const isModel = 'model' in subject;
  const target = {
    ...destination,
    type: isModel ? ('model' as const) : ('dataset' as const),
    title: `Publish ${context.title}`,
    isStale: (path: string) => isPublished(path, isModel),
  };
  return withScratch(context.store, async (root) => ({
    repo,
    ...(await upload(target, async () => ({ ...(await write(root)), ...(await filesUnder(root)) }), signal)),
  }));
}
