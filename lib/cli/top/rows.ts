// One group's part of one card, as a row of the table and the lines under it.

import { ago, formatSize, safeText } from '../../core/text';
import type { GroupCard, GroupStatus } from '../../quota/groups';
import { computeUseText, heldText, kindsText, memoryText, refusalCause, showsComputeUse } from '../render/limit';
import { bar, type Line, type Span, sparkline, toWidth, widthOf } from './widgets';

export interface Row {
  group: GroupStatus;
  card: GroupCard;
  history: number[];
  /** How many of the listed groups it is inside. */
  depth: number;
}

const nameOf = ({ group, depth }: Row): string => (depth ? `${'  '.repeat(depth - 1)}└ ${group.name}` : group.name);

interface Column {
  title: string;
  cell: (card: GroupCard, group: GroupStatus) => string;
  /** If given, the column shows only when some card needs it. */
  isNeeded?: (card: GroupCard, group: GroupStatus) => boolean;
}

const NARROWEST_BAR = 10;
const WIDEST_BAR = 60;

const wasHeld = (card: GroupCard): boolean => card.computeHeldMs > 0;

const isBoundAbove = (card: GroupCard, { name }: GroupStatus): boolean => (card.memoryBoundBy ?? name) !== name;

/** The first two always show. On a narrow screen the rest are dropped, last first. */
const FIGURES: Column[] = [
  { title: 'USED', cell: (card) => formatSize(card.usedBytes) },
  { title: 'LIMIT', cell: (card) => memoryText(card, true) },
  { title: 'BOUND BY', cell: (card) => safeText(card.memoryBoundBy ?? '-').slice(0, 20), isNeeded: isBoundAbove },
  {
    title: 'COMPUTE',
    cell: computeUseText,
    isNeeded: (card) => card.computeLimitPercent !== null || showsComputeUse(card),
  },
  {
    title: 'PRIORITY',
    cell: (_, group) => group.effectivePriority,
    isNeeded: (_, group) => group.effectivePriority !== 'normal',
  },
  { title: 'PEAK', cell: (card) => formatSize(card.peakBytes) },
  { title: 'REFUSED', cell: (card) => String(card.refusals) },
  { title: 'HELD', cell: (card) => (wasHeld(card) ? heldText(card) : '-'), isNeeded: wasHeld },
];

function widest(texts: string[]): number {
  return texts.reduce((width, text) => Math.max(width, widthOf(text)), 0);
}

/** Divides a screen's width among the columns. */
export class Table {
  private readonly figures: (Column & { width: number })[];
  private readonly nameWidth: number;
  private readonly barWidth: number;
  private readonly historyWidth: number;

  constructor(
    rows: Row[],
    columns: number,
    private readonly colour: boolean,
    live: boolean,
  ) {
    const longestName = widest(['GROUP', ...rows.map((row) => safeText(nameOf(row)))]);
    this.nameWidth = live ? Math.min(longestName, Math.max(8, Math.floor(columns / 4))) : Math.min(longestName, 200);
    const history = live && columns >= 70 ? 10 : 0;
    this.figures = FIGURES.filter(
      ({ isNeeded }) => !isNeeded || rows.some(({ card, group }) => isNeeded(card, group)),
    ).map((column) => ({
      ...column,
      // Sizes have a fixed width, so that the table doesn't shift as they change.
      width: Math.max(
        widest([column.title, ...rows.map(({ card, group }) => column.cell(card, group))]),
        /USED|PEAK/.test(column.title) ? 9 : 0,
      ),
    }));
    const roomAfterNames = columns - this.nameWidth - 5 - (history && history + 2);
    const room = (): number => this.figures.reduce((left, { width }) => left - width - 2, roomAfterNames);
    while (live && room() < NARROWEST_BAR && this.figures.length > 2) this.figures.pop();
    this.historyWidth = history && Math.min(60, history + Math.max(0, Math.floor((room() - 20) / 2)));
    const left = room() - (this.historyWidth - history);
    this.barWidth = live ? Math.max(0, Math.min(WIDEST_BAR, left)) : 30;
  }

  heading(): Line {
    const memory = this.barWidth ? ` ${'MEMORY'.slice(0, this.barWidth + 2).padEnd(this.barWidth + 2)}` : '';
    const figures = this.figures.map(({ title, width }) => title.padStart(width + 2)).join('');
    const history = this.historyWidth ? 'HISTORY'.padStart(this.historyWidth + 2) : '';
    return [[`  ${toWidth('GROUP', this.nameWidth)}${memory}${figures}${history}`, 'dim']];
  }

  row(row: Row): Line {
    const { group, card, history } = row;
    const full = Math.min(card.memoryLimitBytes ?? Infinity, card.cardBytes ?? card.memoryLimitBytes ?? 0);
    const tight = card.memoryLimitBytes !== null && card.usedBytes > 0.9 * card.memoryLimitBytes;
    const figures = this.figures.map(({ title, width, cell }): Span => {
      const text = cell(card, group).padStart(width + 2);
      return (title === 'USED' && tight) || (title === 'REFUSED' && card.refusals) ? [text, 'yellow'] : text;
    });
    return [
      [`  ${toWidth(nameOf(row), this.nameWidth)}`, group.processes.length ? 'bold' : 'dim'],
      ...(this.barWidth ? [' ', ...bar(card, full, this.barWidth, this.colour)] : []),
      ...figures,
      [this.historyWidth ? `  ${sparkline(history, full, this.historyWidth)}` : '', 'cyan'],
    ];
  }
}

/** The group's largest processes on the card, and its latest refusals. Its descendants' processes are under them. */
export function details({ group, card }: Row, nowMs: number, mostProcesses: number): Line[] {
  const members = group.processes
    .filter((member) => member.group === group.name)
    .flatMap((member) => member.cards.filter(({ uuid }) => uuid === card.uuid).map((use) => ({ member, use })))
    .sort((a, b) => b.use.usedBytes - a.use.usedBytes);
  const lines = members.slice(0, mostProcesses).map(({ member, use }): Line => {
    const kinds = kindsText(use) + (use.overheadEstimated ? ' (estimated)' : '');
    const who = `${String(member.pid).padStart(11)} ${toWidth(member.command, 15)}`;
    return [`${who} ${formatSize(use.usedBytes).padStart(9)}  `, [kinds, 'dim']];
  });
  if (members.length > mostProcesses) lines.push([[`    and ${members.length - mostProcesses} more`, 'dim']]);
  for (const refusal of card.lastRefusals.slice(0, 2)) {
    const { timeMs, pid, kind, requestedBytes } = refusal;
    const what = `${formatSize(requestedBytes)} ${kind} to ${pid}, ${refusalCause(refusal)}`;
    lines.push([[`    refused ${ago(nowMs - timeMs)}: ${what}`, 'yellow']]);
  }
  return lines;
}
