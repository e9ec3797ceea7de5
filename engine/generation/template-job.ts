import type { GateName } from '../../schemas/stages/filter.ts';
import { once, range } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { Job, StageContext, WorkContext } from '../stages/stage.ts';
import { itemRef } from '../store/store.ts';
import { loadTask, saveTask, taskRef } from '../tasks/library.ts';
import { drawTask, type ResolvedFamily, toTaskFiles } from './draw.ts';
import { FLAWS, failsUntouched, type GatedTask, solutionPasses } from './gates.ts';
import { gatherSlots, type Slot, slotName, slotWork } from './slots.ts';

const VERSION = 2;

const GATES: GateName[] = ['fails_untouched', 'solution_passes'];

/** A draw can be unsound by chance, such as a list that needs no sorting. This many in a row are the family's fault. */
const DRAWS_PER_TASK = 4;

/** A `generate` stage that has no model. */
export interface Templated {
  families: ResolvedFamily[];
  count: number;
  image: string;
}

interface FamilySlot extends Slot {
  family: ResolvedFamily;
  index: number;
}

export function templateJob({ families, count, image }: Templated, { store, seed, generation }: StageContext): Job {
  const familyKeys = families.map((family) => keyOf({ VERSION, family, image, seed, generation }));
  const slots = once(() =>
    range(count).map((index): FamilySlot => {
      const family = families[index % families.length] as ResolvedFamily;
      const ref = `${itemRef('generated', keyOf([familyKeys[index % families.length], index]))}.json`;
      return { ref, name: slotName(family.name, index), family, index };
    }),
  );

  async function fill({ name, family, index }: FamilySlot, work: WorkContext) {
    for (let draws = 1; ; draws++) {
      const digest = await saveTask(store, toTaskFiles(drawTask(family, [seed, index, draws]), image));
      const task = await loadTask(store, { name, digest });
      const untouched = await failsUntouched(task, work);
      const { flaw, evidence } = untouched.flaw ? untouched : await solutionPasses(task, 1, work);
      if (!flaw) return { digest, draws };
      if (draws === DRAWS_PER_TASK) {
        const where = `The task is in ${store.path(taskRef(digest))}`;
        throw new FatalError(`The family ${family.name} is unsound: ${FLAWS[flaw]}. ${evidence}\n${where}`);
      }
    }
  }

  return {
    identity: { familyKeys, count },
    work: () => [slotWork(slots(), store, fill)],
    async finish(lost) {
      const { result } = await gatherSlots(slots(), store, lost);
      const tasks = result.tasks.map((task): GatedTask => ({ ...task, gates: GATES }));
      return { ...result, tasks, metrics: { ...result.metrics, families: families.length } };
    },
  };
}
