import { type BenchResult, PLAIN, type RowResult } from '../../diagnostics/bench/types';
import { formatValue } from '../../diagnostics/bench/units';
import { describeMachine } from './bench';
import { CHARACTER, COLOURS, GRID, MARGIN, page, text } from './svg';

const [PLOT, PAST_PLOT, TOP, BAR, GAP] = [520, 80, 112, 12, 12];

function box(x: number, y: number, width: number, subject: number): string {
  return `<rect x="${x}" y="${y}" width="${width.toFixed(1)}" height="${BAR - 2}" fill="${COLOURS[subject % COLOURS.length]}"/>`;
}

function addedText(ns: number, { resolution }: RowResult): string {
  return ns < resolution ? `under ${formatValue(resolution, 'ns')}` : formatValue(ns, 'ns');
}

/** The time that each shim adds to each call that has a target, on a logarithmic scale from 1 ns. */
export function benchChart(result: BenchResult): string {
  const calls = result.rows.filter(({ section }) => section === 'calls');
  const rows = calls.some(({ target }) => target) ? calls.filter(({ target }) => target) : calls;
  const names = result.subjects.flatMap(({ name }) =>
    name !== PLAIN && rows.some(({ cells }) => cells[name]) ? name : [],
  );
  const figures = rows
    .flatMap(({ cells }) => names.map((name) => cells[name]))
    .map((cell) => (cell?.outcome === 'ok' ? cell.figure : 0));
  const left = Math.max(300, ...rows.map(({ title }) => MARGIN + Math.ceil(title.length * CHARACTER)));
  const pageWidth = left + PLOT + PAST_PLOT;
  const decades = Math.ceil(Math.log10(Math.max(10, ...figures)));
  const xOf = (ns: number): number => left + (PLOT * Math.log10(Math.max(ns, 1))) / decades;

  const bars: string[] = [];
  let y = TOP + GAP / 2;
  const drawRow = (row: RowResult): void => {
    const top = y;
    for (const [subject, name] of names.entries()) {
      const cell = row.cells[name];
      if (!cell) continue;
      const width = cell.outcome === 'ok' ? Math.max(xOf(cell.figure) - left, 2) : 2;
      const label = cell.outcome === 'ok' ? addedText(cell.figure, row) : cell.outcome;
      bars.push(box(left, y, width, subject), text(left + width + 4, y + BAR - 3, label, 'font-size="10"'));
      y += BAR;
    }
    bars.push(text(left - 8, (top + y) / 2 + 3, row.title, 'text-anchor="end"'));
    y += GAP;
  };
  rows.forEach(drawRow);

  const grid = Array.from({ length: decades + 1 }, (_, decade) => [
    `<path d="M${xOf(10 ** decade).toFixed(1)} ${TOP}V${y}" stroke="${GRID}"/>`,
    text(xOf(10 ** decade), TOP - 6, formatValue(10 ** decade, 'ns'), 'text-anchor="middle" fill="#555"'),
  ]);
  const pitch = Math.min(170, (pageWidth - 2 * MARGIN) / names.length);
  const legend = names.map((name, subject) => [
    box(MARGIN + subject * pitch, 64, BAR, subject),
    text(MARGIN + subject * pitch + BAR + 6, 73, name),
  ]);
  const title = 'Time added to a call (shorter is better; logarithmic scale)';
  return page(pageWidth, y + MARGIN, title, describeMachine(result), [
    ...legend.flat(),
    ...(rows.length ? [...grid.flat(), ...bars] : [text(MARGIN, TOP, 'No call was timed in this run.')]),
  ]);
}
