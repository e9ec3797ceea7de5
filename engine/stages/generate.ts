import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { once, range } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { drawTask, type ResolvedFamily, toTaskFiles } from '../generation/draw.ts';
import { runGates } from '../generation/gates.ts';
import { readTemplates, selectFamilies } from '../generation/templates.ts';
import { keyOf } from '../hash.ts';
import { baseImageName } from '../hosts/base-image.ts';
import { findYaml } from '../recipe/yaml-file.ts';
import { itemRef, type Ref } from '../store/store.ts';
import { loadTask, saveTask, taskRef, taskSet } from '../tasks/library.ts';
import { describeLosses, type StageKind, type WorkContext } from './stage.ts';

const VERSION = 1;

/** A draw can be unsound by chance, such as a list that needs no sorting. This many in a row are the family's fault. */
const DRAWS_PER_TASK = 4;

interface Generate {
  families: ResolvedFamily[];
  count: number;
  image: string;
}

interface Slot {
  ref: Ref;
  name: string;
  family: ResolvedFamily;
  index: number;
}

export const generate: StageKind<'generate', Generate> = {
  async resolve({ templates, families: names, count }, scope) {
    const all = await scope.resolve('templates', async (folder) =>
      readTemplates(await findYaml(templates, folder, 'templates')),
    );
    const families = all && names ? await scope.resolve('families', () => selectFamilies(all, names)) : all;
    return { families, count, image: await baseImageName() };
  },

  job({ families, count, image }, { store, seed, generation }) {
    const familyKeys = families.map((family) => keyOf({ VERSION, family, image, seed, generation }));
    const slots = once(() =>
      range(count).map((index): Slot => {
        const family = families[index % families.length] as ResolvedFamily;
        const ref = `${itemRef('generated', keyOf([familyKeys[index % families.length], index]))}.json`;
        return { ref, name: `${family.name}-${String(index).padStart(6, '0')}`, family, index };
      }),
    );

    async function fill({ ref, name, family, index }: Slot, work: WorkContext): Promise<void> {
      for (let draws = 1; ; draws++) {
        const digest = await saveTask(store, toTaskFiles(drawTask(family, [seed, index, draws]), image));
        const gates = await runGates(await loadTask(store, { name, digest }), work);
        if ('kind' in gates) return work.recordLost(ref, gates);
        if (!gates.flaw) {
          await store.commitJson(ref, { digest, draws });
          return work.emit({ event: 'item', task: name, item: ref });
        }
        if (draws === DRAWS_PER_TASK) {
          throw new FatalError(
            `The family ${family.name} is unsound: ${gates.flaw}\nThe task is in ${store.path(taskRef(digest))}`,
          );
        }
      }
    }

    return {
      identity: { familyKeys, count },
      work: () => [
        {
          resource: 'containers',
          unit: 'tasks',
          items: slots().map(({ ref }) => ref),
          async perform(indexes, work) {
            for (const index of indexes) await fill(slots()[index] as Slot, work);
          },
        },
      ],
      async finish(lost) {
        const filled = await mapLimit(slots(), FILES_AT_ONCE, async ({ ref, name }) => {
          return { ref, name, digest: (await store.find<{ digest: string }>(ref))?.digest };
        });
        const missing = filled.filter(({ digest }) => !digest);
        const losses = await mapLimit(missing, FILES_AT_ONCE, async ({ ref, name }) => ({
          task: name,
          outcome: await lost(ref),
        }));
        const result = taskSet(filled.flatMap(({ name, digest }) => (digest ? [{ name, digest }] : [])));
        return {
          ...result,
          metrics: { ...result.metrics, families: families.length, lost: missing.length },
          losses: describeLosses(losses),
        };
      },
    };
  },
};
