import type { ResolvedStage } from '../recipe/load.ts';
import type { MixtureSource } from '../training/data/sources.ts';
import type { Training } from '../training/training.ts';
import type { Input } from './run.ts';

/** The resolved settings, of any kind of stage, that name what it reads. */
export interface Sources {
  tasks?: string | string[];
  data?: MixtureSource[];
  training?: Training;
}

export function inputsOf({ uses, models, settings }: ResolvedStage): Input[] {
  const { tasks = [], data = [], training } = settings as Sources;
  const stage = (role: string, name: string): Input => ({ role, provider: 'stage', stage: name });
  const role = training ? 'started from' : uses === 'generate' ? 'written by' : 'played by';
  return [
    ...[tasks].flat().map((name) => stage(training ? 'trained on' : 'tasks from', name)),
    ...data.map(
      ({ name, origin }): Input =>
        'stage' in origin ? stage('trained on', origin.stage) : { role: 'trained on', provider: 'data', name },
    ),
    ...(training?.validation ? [stage('validated on', training.validation.tasks)] : []),
    ...models.map((model) => ({ role, ...model })),
  ];
}
