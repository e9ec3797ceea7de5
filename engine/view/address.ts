// A page is a function of its address, so any view can be linked to.

export type PageName = 'runs' | 'run' | 'stage' | 'task' | 'episodes' | 'episode' | 'lineage' | 'compare';

/** These narrow a list of episodes. */
export const FILTERS = ['outcome', 'flagged', 'ending', 'task', 'search', 'step', 'axis', 'value'] as const;
const KEYS = ['run', 'stage', 'set', 'episode', 'against', 'show', ...FILTERS, 'page'] as const;

export type Query = Partial<Record<(typeof KEYS)[number], string>>;

/** The keys are in one order, so that a page has one address. */
export function href(page: PageName, query: Query = {}): string {
  const pairs = KEYS.flatMap((key): [string, string][] => (query[key] ? [[key, query[key]]] : []));
  return page === 'runs' && pairs.length === 0 ? '/' : `/${page}?${new URLSearchParams(pairs)}`;
}

export function parseAddress(address: string): { page: string; query: Query } {
  const [path = '', ...search] = address.split('?');
  const given = new URLSearchParams(search.join('?'));
  const query = Object.fromEntries(KEYS.flatMap((key) => (given.get(key) ? [[key, given.get(key)]] : [])));
  return { page: path.slice(1) || 'runs', query };
}
