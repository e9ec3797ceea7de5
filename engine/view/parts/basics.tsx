import type { ComponentChildren } from 'preact';
import { isRecord } from '../../collections.ts';
import { href, type PageName, type Query } from '../address.ts';

type Children = { children?: ComponentChildren };

export const count = (value: number): string => value.toLocaleString('en-US');

export const counted = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

export const spoken = (name: string): string => name.replaceAll('_', ' ');

const clock = new Intl.DateTimeFormat('sv-SE', { dateStyle: 'short', timeStyle: 'short' });

/** In this host's time zone. */
export const moment = (date: Date | undefined): string => (Number(date) ? clock.format(date) : '');

export const Badge = ({ kind, children }: { kind: string } & Children) => (
  <span class={`badge ${kind}`}>{children ?? kind}</span>
);

export const Section = ({ title, note, children }: { title: string; note?: ComponentChildren } & Children) => (
  <section>
    <h2>
      {title} {note && <small>{note}</small>}
    </h2>
    {children}
  </section>
);

/** Short facts on one line. Empty ones are left out. */
export const Facts = ({ of }: { of: ComponentChildren[] }) => (
  <p class="facts">
    {of.filter(Boolean).map((fact) => (
      <span>{fact}</span>
    ))}
  </p>
);

/** A heading that starts with `#` is of a column of numbers. */
export function Table({ head, rows }: { head: string[]; rows: ComponentChildren[][] }) {
  const align = (column: number) => (head[column]?.startsWith('#') ? 'number' : undefined);
  return (
    <div class="scrolls">
      <table>
        <thead>
          <tr>
            {head.map((name, column) => (
              <th class={align(column)}>{name.replace(/^#/, '')}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((cells) => (
            <tr>
              {cells.map((cell, column) => (
                <td class={align(column)}>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** The numbers and texts in plain data, by their paths. */
export function leavesOf(data: unknown, path = ''): [string, string][] {
  if (isRecord(data))
    return Object.entries(data).flatMap(([key, value]) => leavesOf(value, path ? `${path}.${key}` : key));
  if (data === undefined || [data].flat().some((value) => typeof value === 'object')) return [];
  const text =
    typeof data === 'number'
      ? String(Number.isInteger(data) ? data : Number(data.toPrecision(6)))
      : [data].flat().join(', ');
  return text ? [[path, text]] : [];
}

export const Pairs = ({ of }: { of: [string, string][] }) => (
  <dl>
    {of.map(([name, value]) => (
      <div>
        <dt>{name}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);

export const Tabs = ({ of }: { of: { label: ComponentChildren; to?: string; is_current: boolean }[] }) => (
  <nav class="tabs">
    {of.map(({ label, to, is_current }) => (
      <a href={to} aria-current={is_current ? 'page' : undefined}>
        {label}
      </a>
    ))}
  </nav>
);

interface ChoiceProps {
  page: PageName;
  query: Query;
  name: keyof Query;
  value: string;
  label?: string;
  size?: number;
}

/** A filter, with how many rows it would leave. A second click takes it back. */
export function Choice({ page, query, name, value, label = value, size }: ChoiceProps) {
  const isOn = query[name] === value;
  const to = href(page, { ...query, [name]: isOn ? undefined : value, page: undefined });
  return (
    <a href={isOn || size ? to : undefined} aria-current={isOn ? 'true' : undefined}>
      {label} <small>{size === undefined ? '✕' : count(size)}</small>
    </a>
  );
}

const PAGE_ROWS = 50;

/** The rows of the page that `query` names, and the links to the pages beside it. */
export function paged<T>(rows: T[], name: PageName, query: Query) {
  const last = Math.ceil(rows.length / PAGE_ROWS) || 1;
  const page = Math.min(Math.max(1, Math.trunc(Number(query.page)) || 1), last);
  const first = (page - 1) * PAGE_ROWS;
  const shown = rows.slice(first, first + PAGE_ROWS);
  const to = (other: number) =>
    other < 1 || other > last ? undefined : href(name, { ...query, page: other > 1 ? String(other) : undefined });
  const pager = last > 1 && (
    <nav class="pager">
      <a href={to(page - 1)}>← Previous</a>
      <span>
        {count(first + 1)}–{count(first + shown.length)} of {count(rows.length)}
      </span>
      <a href={to(page + 1)}>Next →</a>
    </nav>
  );
  return { shown, pager };
}
