import { href } from '../address.ts';
import { Badge, moment, paged, Table } from '../parts/basics.tsx';
import { isLive, type Page, type Visit } from '../visit.ts';

export async function runsPage({ runs, query }: Visit): Promise<Page> {
  const { shown, pager } = paged(runs, 'runs', query);
  const rows = shown.map(({ id, name, started, status, is_latest }) => [
    <a href={href('run', { run: id })}>{is_latest ? <b>{name}</b> : name}</a>,
    moment(started),
    <Badge kind={status} />,
    <code class="muted">{id.slice(name.length + 1)}</code>,
  ]);
  return {
    title: 'Runs',
    is_live: runs.length === 0 || runs.some(isLive),
    body: (
      <>
        <h1>Runs</h1>
        {runs.length > 0 ? (
          <Table head={['name', 'started', 'status', 'id']} rows={rows} />
        ) : (
          <p>No run has started.</p>
        )}
        {pager}
      </>
    ),
  };
}
