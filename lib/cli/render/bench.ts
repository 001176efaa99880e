import { plural, safeText } from '../../core/text';
import { describeTarget, timesLess, trails } from '../../diagnostics/bench/targets';
import { type BenchResult, OURS, PLAIN, type RowResult, type Section } from '../../diagnostics/bench/types';
import { formatNumber, formatValue } from '../../diagnostics/bench/units';
import { formatTable, paragraphs } from './layout';

const HEADINGS: Record<Section, string> = {
  calls: 'Time added to a call',
  process: 'Added to a process',
  commands: 'Commands',
  holding: 'Most held under a 1 GiB limit, by the driver',
  compute: 'Compute share: worst miss in any 3 s after the first second',
  neighbours: 'Beside neighbours on one card',
  queue: 'A queue of jobs on one card',
  pytorch: 'PyTorch',
};

function cellText(row: RowResult, subject: string): string {
  const cell = row.cells[subject];
  if (!cell) return '';
  if (cell.outcome !== 'ok') return cell.outcome;
  const show = (value: number): string => formatValue(value, row.unit);
  const sign = row.added && subject !== PLAIN && cell.figure >= 0 ? '+' : '';
  const aside = cell.p99 === undefined ? cell.note : `p99 ${show(cell.p99)}`;
  return `${sign}${show(cell.figure)}${cell.rounds > 1 ? ` ±${show(cell.spread)}` : ''}${aside ? ` (${aside})` : ''}`;
}

function targetText({ target, verdict, unit }: RowResult): string {
  if (!target) return '';
  const outcome = verdict ? `${verdict.met ? 'met' : 'MISSED'}${verdict.text && ` (${verdict.text})`}` : 'not judged';
  return `${describeTarget(target, unit)}: ${outcome}`;
}

/** One row on one line. */
export function describeRow(row: RowResult): string {
  const cells = Object.entries(row.cells).map(
    ([name, cell]) => `${name} ${cellText(row, name)}${cell.outcome === 'ok' ? '' : ` (${cell.detail})`}`,
  );
  return [...cells, targetText(row)].filter(Boolean).join('; ');
}

function timesLessText(row: RowResult): string {
  const times = timesLess(row);
  return times === undefined || row.section !== 'calls' || (times < 2 && !row.target) ? '' : `${formatNumber(times)}×`;
}

/** A table for each section, headings first, without the columns that are empty. */
function tables({ rows, subjects }: BenchResult): [heading: string, table: string[][]][] {
  const names = subjects.map(({ name }) => name);
  return [...new Set(rows.map(({ section }) => section))].map((section) => {
    const body = rows
      .filter((row) => row.section === section)
      .map((row) => [row.title, ...names.map((name) => cellText(row, name)), timesLessText(row), targetText(row)]);
    const head = [
      '',
      ...names.map((name) => (section === 'commands' && name === PLAIN ? 'against' : name)),
      'times less',
      'target',
    ];
    const used = (_: string, column: number): boolean => body.some((line) => line[column]);
    return [HEADINGS[section], [head, ...body].map((line) => line.filter(used))];
  });
}

export function describeMachine({ simulated, hardware }: BenchResult): string {
  const card = simulated
    ? 'the simulator, not a GPU'
    : `${hardware.gpu}, driver ${hardware.driver}, CUDA ${hardware.cuda}`;
  return `Measured on ${card}; ${hardware.cpu}, ${plural(hardware.cores, 'core')}`;
}

function preface(result: BenchResult): string[] {
  const libraries = result.subjects.flatMap(({ name, sha256 }) => (sha256 ? [`${name} ${sha256}`] : []));
  const judged = result.rows.flatMap(({ verdict }) => verdict ?? []);
  return [
    `${describeMachine(result)}, Linux ${result.hardware.kernel}, Node ${result.hardware.node}.`,
    `Libraries, by SHA-256: ${libraries.join(', ')}.`,
    'A figure is a median over rounds, ± their spread; + is what was added to no shim; p99 is of the whole call.',
    `Targets met: ${judged.filter(({ met }) => met).length} of ${judged.length}.`,
  ];
}

function remarks({ rows, skipped, comparison }: BenchResult): string[] {
  const lines = rows.flatMap(({ id, cells }) =>
    Object.entries(cells).flatMap(([name, cell]) =>
      cell.outcome === 'ok' ? [] : [`${id}, ${name}: ${cell.outcome} (${cell.detail})`],
    ),
  );
  const behind = rows.filter(trails).map(({ id }) => id);
  if (behind.length) lines.push(`A peer does better than ${OURS} in: ${behind.join(', ')}`);
  for (const why of new Set(skipped.map((row) => row.why))) {
    const ids = skipped.flatMap((row) => (row.why === why ? [row.id] : []));
    lines.push(`Not run, as ${why}: ${ids.join(', ')}`);
  }
  if (comparison) {
    const { regressions, sameHardware } = comparison;
    const caveat = sameHardware ? '' : ', which was measured on other hardware or another driver';
    lines.push(
      `${plural(regressions.length, 'regression')} in ${plural(comparison.rows, 'row')} against the baseline${caveat}`,
    );
    lines.push(...regressions.map(({ id, text }) => `REGRESSION in ${id}: ${text}`));
  }
  return lines;
}

export function benchText(result: BenchResult): string {
  const sections = tables(result).map(([heading, table]) => [heading, formatTable(table, '  ')]);
  return paragraphs(preface(result).map(safeText), ...sections, remarks(result).map(safeText));
}

function markdownText(text: string): string {
  return safeText(text).replace(/[\\`*[\]<>|&~$]|\b_|_\b/g, '\\$&');
}

export function markdownTable([head = [], ...body]: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.map(markdownText).join(' | ')} |`;
  return [line(head), `|${'---|'.repeat(head.length)}`, ...body.map(line)].join('\n');
}

/** Its headings are of the third level, to fit in a page or a CI job's summary. */
export function benchMarkdown(result: BenchResult): string {
  const sections = tables(result).map(([heading, table]) => [`### ${heading}`, '', markdownTable(table)]);
  const notes = remarks(result).map((remark) => `- ${markdownText(remark)}`);
  return `${paragraphs(preface(result).map(markdownText), ...sections, notes.length ? ['### Notes'] : [], notes)}\n`;
}
