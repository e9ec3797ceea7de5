import { duration } from '../../format.ts';
import { dollars } from '../../report/figures.ts';
import { Badge, Facts, moment } from '../parts/basics.tsx';
import { StageGraph } from '../parts/graph.tsx';
import { resultsOf } from '../parts/results.tsx';
import { findRun, isLive, type Page, type Visit } from '../visit.ts';

export async function runPage(visit: Visit): Promise<Page> {
  const run = await findRun(visit);
  const progress = await run.progress();
  const { spent_usd, budget_usd, last_heard } = progress;
  const budget = budget_usd ? ` of ${dollars(budget_usd)}` : '';
  return {
    title: run.name,
    place: { run },
    is_live: isLive(run),
    body: (
      <>
        <h1>
          {run.name} <Badge kind={run.status} />
        </h1>
        <Facts
          of={[
            run.started && `started ${moment(run.started)}`,
            last_heard && `last heard ${duration(Math.max(0, Date.now() - last_heard) / 1000)} ago`,
            (spent_usd || budget) && `${dollars(spent_usd)}${budget} spent under this name`,
          ]}
        />
        <StageGraph run={run} progress={progress} />
        {await resultsOf(run, run.stages, progress, false)}
      </>
    ),
  };
}
