import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import { groupBy, sum } from '../collections.ts';

/** Okabe and Ito's palette, which holds up under colour blindness. */
const COLOURS = ['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', 'currentColor', '#999999'];
const FONT_PX = 12;
const CHAR_PX = 6.6;
const MAX_LABEL_CHARS = 36;
const MAX_BARS = 40;

export interface Point {
  series: string;
  /** A category for bars, and a number for lines. */
  at: string | number;
  value: number;
  error?: number;
}

export interface Chart {
  points: Point[];
  /** What `at` and `value` stand for. */
  across: string;
  measure: string;
  unit: 'percent' | 'number';
  /** For charts that share a legend of their own: all of its series, in order. None is then drawn. */
  legend?: string[];
}

/** A different colour for each series. Past the palette's size they are spread over a ramp, less its dark ends. */
export function coloursFor(series: string[]): string[] {
  if (series.length <= COLOURS.length) return COLOURS.slice(0, series.length);
  const ramp = Plot.scale({ color: { type: 'linear', scheme: 'turbo', domain: [0, 1] } });
  return series.map((_, at) => ramp.apply(0.08 + (0.86 * at) / (series.length - 1)));
}

/** Tasks name their own values, and XML cannot hold control characters. */
const printable = (text: string) => text.toWellFormed().replace(/[\p{Cc}\ufffe\uffff]/gu, ' ');

function shown(text: string | number): string {
  const characters = [...printable(String(text))];
  return characters.length > MAX_LABEL_CHARS
    ? `${characters.slice(0, MAX_LABEL_CHARS - 1).join('')}…`
    : characters.join('');
}

const widthOf = (labels: (string | number)[]) => Math.max(...labels.map((label) => shown(label).length)) * CHAR_PX;
const compact = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
const percent = new Intl.NumberFormat('en-US', { style: 'percent', maximumFractionDigits: 1 });
const short = (value: number) =>
  value !== 0 && Math.abs(value) < 1e-4 ? Number(value.toPrecision(3)).toExponential() : compact.format(value);
const formatOf = ({ unit }: Chart) => (unit === 'percent' ? percent.format : short);

/** One bar for each series in each category. Categories are ranked by size unless `isOrdered`. */
export function bars(chart: Chart, isOrdered = false): string {
  const groups = [...groupBy(chart.points, ({ at }) => String(at)).values()];
  const size = (group: Point[]) => sum(group.map(({ value }) => value));
  const ranked = isOrdered ? groups : groups.sort((a, b) => size(b) - size(a));
  const points = ranked.slice(0, MAX_BARS).flat();
  const categories = [...new Set(points.map(({ at }) => at))];
  const series = seriesOf(chart);
  const format = formatOf(chart);
  const reach = ({ value, error = 0 }: Point, sign: number) =>
    Math.min(Math.max(0, value + sign * error), chart.unit === 'percent' ? 1 : Number.POSITIVE_INFINITY);
  const marginLeft = widthOf(categories) + 30;
  const cut = groups.length > MAX_BARS ? `, the first ${MAX_BARS} of ${groups.length}` : '';
  const place = { fy: 'at', y: 'series' };
  return draw(chart, {
    width: marginLeft + 380,
    height: categories.length * (series.length * 13 + 7) + 52,
    marginLeft,
    marginRight: 50,
    x: {
      label: `${chart.measure}, by ${chart.across}${cut}`,
      domain: [0, Math.max(...points.map((point) => reach(point, 1))) || 1],
      ticks: 5,
      tickFormat: format,
    },
    y: { domain: series, axis: null, padding: 0.05 },
    fy: { domain: categories, label: null, axis: 'left', tickFormat: shown, padding: 7 / (series.length * 13 + 7) },
    marks: [
      Plot.barX(points, { ...place, x: 'value', fill: 'series' }),
      Plot.ruleY(
        points.filter(({ error }) => error),
        { ...place, x1: (point) => reach(point, -1), x2: (point) => reach(point, 1), stroke: '#222' },
      ),
      Plot.text(points, {
        ...place,
        x: (point) => reach(point, 1),
        text: ({ value }) => format(value),
        textAnchor: 'start',
        dx: 4,
        fontSize: 10,
      }),
      Plot.ruleX([0]),
    ],
  });
}

export function lines(chart: Chart, size = { width: 440, height: 290 }): string {
  const { points } = chart;
  const places = [...new Set(points.map(({ at }) => Number(at)))].sort((a, b) => a - b);
  const style = { x: 'at', y: 'value', z: 'series' };
  return draw(chart, {
    ...size,
    marginLeft: 62,
    x: { label: chart.across, ticks: places.length <= 12 ? places : 8, tickFormat: 'd', inset: 10 },
    y: {
      label: chart.measure,
      labelAnchor: 'center',
      labelArrow: 'none',
      zero: true,
      nice: true,
      ticks: 5,
      tickFormat: formatOf(chart),
      grid: true,
    },
    marks: [
      Plot.ruleY([0]),
      Plot.line(points, { ...style, stroke: 'series', strokeWidth: 1.8 }),
      Plot.dot(points, { ...style, fill: 'series', r: places.length <= 33 ? 3 : 0 }),
    ],
  });
}

const seriesOf = ({ points, legend }: Chart) => legend ?? [...new Set(points.map(({ series }) => series))];

/** A file that stands alone. Plot's own legends are HTML, so this one is drawn into the SVG, above the plot. */
function draw(chart: Chart, options: Plot.PlotOptions & { width: number; height: number }): string {
  const series = seriesOf(chart);
  const colours = coloursFor(series);
  const named = chart.legend ? [] : series;
  const legendPx = named.length * 16 + 12;
  const legend = named.flatMap((name, at) => {
    const place = { frameAnchor: 'top-left', facet: 'super', dy: at * 16 - legendPx + 10 } as const;
    return [
      Plot.dot([0], { ...place, dx: 4, symbol: 'square', r: 5, fill: colours[at] }),
      Plot.text([name], { ...place, dx: 14, lineAnchor: 'middle' }),
    ];
  });
  const svg = Plot.plot({
    ...options,
    document: parseHTML('<html></html>').document,
    width: Math.max(
      options.width,
      (options.marginLeft ?? 0) + Math.max(0, ...named.map(({ length }) => length)) * CHAR_PX + 20,
    ),
    height: options.height + legendPx,
    marginTop: legendPx,
    marginBottom: 44,
    x: { ...options.x, labelAnchor: 'center', labelArrow: 'none' },
    color: { domain: series, range: colours },
    marks: [...(options.marks ?? []), ...legend],
  });
  // Programs that turn SVG into PDF read attributes more surely than CSS.
  svg.querySelector('style')?.remove();
  const attributes = {
    xmlns: 'http://www.w3.org/2000/svg',
    'font-family': 'Helvetica, Arial, sans-serif',
    'font-size': FONT_PX,
    color: '#222',
  };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, String(value));
  return `${printable(svg.outerHTML)}\n`;
}
