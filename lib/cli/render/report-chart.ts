// A run's memory over time: one plot for each card, with the kinds stacked under the limit.
import type { MemoryKind } from '../../core/addon';
import { GiB, MiB } from '../../core/sizes';
import { formatSize, plural } from '../../core/text';
import type { LaunchReport, ReportCard, Stretch } from '../../quota/launch/types';
import { SIMULATED_NOTICE } from './layout';
import { askedText, formatTime, pastLimitText, timeUnit } from './report';
import { CHARACTER, COLOURS, GRID, MARGIN, page, text } from './svg';

const [WIDTH, LEFT, RIGHT, PLOT_HEIGHT, LINE] = [880, 76, 848, 200, 18];
const [ALARM, PAST_LIMIT, QUIET] = ['#c0182b', '#fbdcdc', 'fill="#555"'];
const LIMIT_STROKE = 'fill="none" stroke="#222" stroke-width="1.5" stroke-dasharray="6 3"';

/** Places in COLOURS, from the bottom of the stack up. Overhead is the steadiest, and gets the grey. */
const KIND_COLOURS: Record<MemoryKind, number> = {
  overhead: 2,
  linear: 0,
  pool: 1,
  virtual: 3,
  managed: 4,
  array: 5,
  graph: 6,
  vulkan: 7,
};

interface Scales {
  x(ms: number): number;
  y(bytes: number): number;
}

function round(pixels: number): number {
  return Number(pixels.toFixed(1));
}

function kindsIn(history: readonly Stretch[]): MemoryKind[] {
  const kinds = Object.keys(KIND_COLOURS) as MemoryKind[];
  return kinds.filter((kind) => history.some(({ kindBytes }) => kindBytes[kind]));
}

function fillOf(kind: MemoryKind): string {
  return `fill="${COLOURS[KIND_COLOURS[kind]]}"`;
}

/** A path's steps. Even the shortest stretch gets a width that can be seen. */
function block({ fromMs, toMs }: Stretch, x: Scales['x'], bottom: number, top: number): string {
  return `M${Math.min(x(fromMs), round(x(toMs) - 1))} ${bottom}V${top}H${x(toMs)}V${bottom}Z`;
}

function triangle(x: number, y: number): string {
  return `<path d="M${x} ${y}l-5 -9h10Z" fill="${ALARM}" stroke="#fff" stroke-width="0.7"/>`;
}

/** Broken at spaces, and within a word that is longer than a line. */
function wrapped(content: string): string[] {
  const most: number = Math.floor((WIDTH - 2 * MARGIN) / CHARACTER);
  return content.match(new RegExp(`\\S.{0,${most - 1}}(?= |$)|\\S{${most}}`, 'gu')) ?? [];
}

/** Draws a sign of the legend. */
type Key = (x: number) => string;

function legend({ cards }: LaunchReport, y: number): string[] {
  const history: Stretch[] = cards.flatMap((card) => card.history);
  const swatch =
    (fill: string): Key =>
    (x: number): string =>
      `<rect x="${x}" y="${y - 10}" width="14" height="11" ${fill}/>`;
  const keys: [string, Key][] = kindsIn(history).map((kind) => [kind, swatch(fillOf(kind))]);
  if (history.some(({ limitBytes }) => limitBytes !== null))
    keys.push(['limit', (x: number): string => `<path d="M${x} ${y - 4}h15" ${LIMIT_STROKE}/>`]);
  if (history.some(({ refusals }) => refusals > 0)) keys.push(['refusal', (x: number): string => triangle(x + 7, y)]);
  if (history.some(({ wasPastLimit }) => wasPastLimit)) keys.push(['past the limit', swatch(`fill="${PAST_LIMIT}"`)]);
  let next: number = MARGIN;
  return keys.flatMap(([name, draw]) => {
    const x: number = next;
    next += Math.round(35 + name.length * CHARACTER);
    return [draw(x), text(x + 19, y, name)];
  });
}

/** Multiples of a round step, from zero up to `most`. */
function marks(most: number, step: number): number[] {
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, position) => position * step);
}

function axes(durationMs: number, mostBytes: number, { x, y }: Scales): string[] {
  const [unitMs, unit] = timeUnit(durationMs);
  const least: number = durationMs / unitMs / 8;
  const decade: number = 10 ** Math.floor(Math.log10(least));
  const step: number = decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
  return [
    ...marks(mostBytes, 2 ** Math.ceil(Math.log2(mostBytes / 6))).flatMap((bytes) => [
      `<path d="M${LEFT} ${y(bytes)}H${RIGHT}" stroke="${GRID}"/>`,
      text(LEFT - 8, round(y(bytes) + 4), bytes ? formatSize(bytes) : '0', `text-anchor="end" ${QUIET}`),
    ]),
    ...marks(durationMs / unitMs, step).flatMap((time) => [
      `<path d="M${x(time * unitMs)} ${y(0)}v4" stroke="#555"/>`,
      text(x(time * unitMs), y(0) + LINE, `${Number(time.toPrecision(6))} ${unit}`, `text-anchor="middle" ${QUIET}`),
    ]),
  ];
}

function stack(history: readonly Stretch[], { x, y }: Scales): string[] {
  return kindsIn(history).map((kind, position, kinds) => {
    const blocks: string[] = history.map((stretch) => {
      const bytes: number = stretch.kindBytes[kind] ?? 0;
      const below: number = kinds.slice(0, position).reduce((sum, each) => sum + (stretch.kindBytes[each] ?? 0), 0);
      return bytes > 0 ? block(stretch, x, y(below), y(below + bytes)) : '';
    });
    return `<path d="${blocks.join('')}" ${fillOf(kind)}/>`;
  });
}

/** While the run had no process on the card, the limit is drawn as it was last seen. */
function limitLine(history: readonly Stretch[], durationMs: number, { x, y }: Scales): string[] {
  const changes = history.filter(({ limitBytes }, position) => limitBytes !== history[position - 1]?.limitBytes);
  const steps: string[] = changes.map(({ fromMs, limitBytes }, position) => {
    if (limitBytes === null) return '';
    const isJoined: boolean = typeof changes[position - 1]?.limitBytes === 'number';
    const start: string = isJoined ? 'V' : `M${x(position === 0 ? 0 : fromMs)} `;
    return `${start}${y(limitBytes)}H${x(changes[position + 1]?.fromMs ?? durationMs)}`;
  });
  return steps.some(Boolean) ? [`<path d="${steps.join('')}" ${LIMIT_STROKE}/>`] : [];
}

function plot({ history, peakBytes }: ReportCard, { durationMs }: LaunchReport, top: number): string[] {
  const highest: number = Math.max(peakBytes, ...history.map(({ limitBytes }) => limitBytes ?? 0));
  const [mostBytes, spanMs] = [Math.max((highest || GiB) * 1.08, 8 * MiB), Math.max(durationMs, 1)];
  const scales: Scales = {
    x: (ms) => round(LEFT + ((RIGHT - LEFT) * ms) / spanMs),
    y: (bytes) => round(top + PLOT_HEIGHT * (1 - bytes / mostBytes)),
  };
  const { x, y } = scales;
  const past: string[] = history.filter(({ wasPastLimit }) => wasPastLimit).map((each) => block(each, x, y(0), top));
  const refused: Stretch[] = history.filter(({ refusals }) => refusals > 0);
  return [
    ...(past.length > 0 ? [`<path d="${past.join('')}" fill="${PAST_LIMIT}"/>`] : []),
    ...axes(spanMs, mostBytes, scales),
    ...stack(history, scales),
    ...limitLine(history, spanMs, scales),
    ...refused.map(({ fromMs, toMs, limitBytes }) =>
      triangle(x((fromMs + toMs) / 2), round(y(limitBytes ?? highest) - 2)),
    ),
  ];
}

function summary(card: ReportCard): string {
  const { peakBytes, memoryLimitBytes, refusals } = card;
  const parts: string[] = [
    `Peak ${formatSize(peakBytes)}`,
    memoryLimitBytes === null ? 'no limit' : `limit ${formatSize(memoryLimitBytes)}`,
  ];
  if (card.history.some(({ limitBytes }) => limitBytes !== memoryLimitBytes)) parts[1] += ' at the end';
  parts.push(plural(refusals, 'refusal'));
  if (card.wasPastLimit) parts.push(`past the limit for ${pastLimitText(card)}`);
  return `${parts.join(', ')}.`;
}

function subtitle({ simulated, durationMs, suggestedLimit, suggestionIsLowerBound }: LaunchReport): string {
  const suggestion: string = `Suggested limit: ${suggestedLimit}${suggestionIsLowerBound ? ' or more' : ''}.`;
  return [simulated && SIMULATED_NOTICE, `Ran for ${formatTime(durationMs)}.`, suggestedLimit && suggestion]
    .filter(Boolean)
    .join(' ');
}

/** A report as an SVG picture: each card's use by kind against its limit, with the refusals. */
export function reportChart(report: LaunchReport): string {
  const cards: ReportCard[] = report.cards.filter((card) => card.peakBytes + card.refusals + card.users > 0);
  const body: string[] = cards.length > 0 ? legend(report, 73) : [text(MARGIN, 80, 'The shim saw no use of a GPU.')];
  let y = 80;
  for (const card of cards) {
    const size: string = card.cardBytes === null ? '' : ` (${formatSize(card.cardBytes)})`;
    body.push(text(MARGIN, y + 26, `${card.uuid}${size}`, 'font-weight="bold"'));
    body.push(text(MARGIN, y + 26 + LINE, summary(card), QUIET), ...plot(card, report, y + 56));
    y += 56 + PLOT_HEIGHT + LINE + 4;
    const [last] = card.lastRefusals;
    for (const line of last ? wrapped(`The last refused call ${askedText(last)}.`) : []) {
      y += LINE;
      body.push(text(MARGIN, y, line, QUIET));
    }
  }
  const name: string[] = [...report.group];
  const group: string = name.length > 56 ? `…${name.slice(-55).join('')}` : report.group;
  return page(WIDTH, y + MARGIN, `GPU memory of a run in group ${group}`, subtitle(report), body);
}
