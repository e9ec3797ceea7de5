import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

export const WANDB_KEY = 'k'.repeat(40);

/**
 * The part of Weights & Biases that its client uses to start, resume and end a run.
 * `fault(request)` may give a status to answer with, or `drop` to act and then hang up.
 */
export async function wandbServer(fault = () => undefined) {
  const runs = {};

  function graphql({ query, variables }) {
    const key = `${variables?.entity ?? 'me'}/${variables?.project}/${variables?.name}`;
    const project = { id: 'p', name: variables?.project, entity: { id: 'e', name: variables?.entity ?? 'me' } };
    const bucket = (run) => ({
      id: `storage:${key}`,
      name: variables.name,
      displayName: run.displayName,
      project,
      config: run.config,
      wandbConfig: '{"t":{}}',
      summaryMetrics: JSON.stringify(run.summary),
      historyLineCount: run.history.length,
      historyTail: JSON.stringify(run.history.slice(-1).map((row) => JSON.stringify(row))),
      logLineCount: 0,
      eventsLineCount: 0,
      eventsTail: '[]',
    });
    if (query.includes('upsertBucket(')) {
      runs[key] ??= { history: [], summary: {} };
      const given = Object.entries(variables).filter(([, value]) => value !== null);
      return { upsertBucket: { bucket: bucket(Object.assign(runs[key], Object.fromEntries(given))) } };
    }
    if (query.includes('bucket(')) return { model: runs[key] ? { ...project, bucket: bucket(runs[key]) } : null };
    if (query.includes('createRunFiles(')) return { createRunFiles: { runID: '', uploadHeaders: [], files: [] } };
    return {};
  }

  function stream(run, { files = {}, complete, exitcode }) {
    const { 'wandb-history.jsonl': history, 'wandb-summary.json': summary } = files;
    for (const [index, line] of history?.content.entries() ?? [])
      run.history[history.offset + index] = JSON.parse(line);
    if (summary) run.summary = JSON.parse(summary.content[0]);
    run.state = complete ? (exitcode === 0 ? 'finished' : 'failed') : 'running';
    return {};
  }

  const server = createServer(async (request, response) => {
    const body = await json(request);
    const allowed = request.headers.authorization === `Basic ${btoa(`api:${WANDB_KEY}`)}`;
    const run = runs[decodeURIComponent(/^\/files\/(.*)\/file_stream$/.exec(request.url)?.[1] ?? '')];
    const status = !allowed ? 401 : run || request.url === '/graphql' ? fault(body) : 404;
    if (typeof status === 'number') return response.writeHead(status).end('{"error":"refused"}');
    const reply = run ? stream(run, body) : { data: graphql(body) };
    if (status === 'drop') response.destroy();
    else response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(reply));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { runs, env: { WANDB_BASE_URL: `http://127.0.0.1:${server.address().port}`, WANDB_API_KEY: WANDB_KEY } };
}
