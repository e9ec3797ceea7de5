import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server } from 'node:http';
import { messageOf, UsageError } from '../errors.ts';
import type { Catalog } from './catalog.ts';
import { POLICY, pageAt, Screen, toDocument, toHtml } from './render.tsx';
import { NotFound, type Page } from './visit.ts';

const REFRESH_S = 5;

/** Any port, since a tunnel may change it. Another name is a site that has pointed its own at this address. */
const OWN_HOST = /^(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/i;

const HEADERS = {
  'content-type': 'text/html; charset=utf-8',
  'content-security-policy': `${POLICY}; frame-ancestors 'none'`,
  'x-content-type-options': 'nosniff',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-cache',
};

const refusal = (status: number, title: string, reason: string): [number, Page] => [
  status,
  {
    title,
    body: (
      <>
        <h1>{title}</h1>
        <p>{reason}</p>
      </>
    ),
  },
];

async function answer({ method, headers, url = '/' }: IncomingMessage, catalog: Catalog): Promise<[number, Page]> {
  if (!OWN_HOST.test(headers.host ?? '')) return refusal(403, 'Refused', 'Open this page at localhost or 127.0.0.1.');
  if (method !== 'GET' && method !== 'HEAD') return refusal(405, 'Refused', 'These pages can only be read.');
  return [200, await pageAt(url, await catalog(), false)];
}

function failure(error: unknown): [number, Page] {
  if (error instanceof NotFound) return refusal(404, 'Not found', error.message);
  if (!(error instanceof UsageError)) console.error(error);
  return refusal(500, 'This cannot be read', messageOf(error));
}

const rendered = ([status, page]: [number, Page]) => ({
  status,
  html: toDocument(page.title, toHtml(<Screen {...page} />), page.is_live ? REFRESH_S : undefined),
});

/** Serves pages, and never a file, on loopback alone. */
export async function serve(catalog: Catalog, port: number): Promise<Server> {
  const server = createServer(async (request, response) => {
    const { status, html } = await answer(request, catalog)
      .then(rendered)
      .catch((error) => rendered(failure(error)));
    response.writeHead(status, HEADERS).end(html);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return server;
}
