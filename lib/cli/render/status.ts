// What status says.
import type { Card } from '../../core/cards';
import { ago, formatSize, plural, safeText } from '../../core/text';
import type { GroupCard, GroupStatus, Status } from '../../quota/groups/types';
import { formatTable, paragraphs } from './layout';
import { capText, cardLabel, heldText, kindsText, limitCells, orderedCards } from './limit';

function size(bytes: number | null): string {
  return bytes === null ? '-' : formatSize(bytes);
}

function machineTable(cards: readonly Card[]): string {
  const rows = cards.map((card) => [card.index, card.name, size(card.totalBytes), size(card.freeBytes), card.uuid]);
  return formatTable([['CARD', 'NAME', 'TOTAL', 'REALLY FREE', 'UUID'], ...rows]);
}

function cardTable(shown: readonly GroupCard[], cards: readonly Card[]): string {
  const rows = shown.map((card) => {
    const [memory, compute] = limitCells(card);
    const use = [formatSize(card.usedBytes), formatSize(card.peakBytes)];
    return [cardLabel(card.uuid, cards), memory, ...use, card.refusals, card.driverOutOfMemory, card.badFrees, compute];
  });
  const heading = ['CARD', 'MEMORY LIMIT', 'USED', 'PEAK', 'REFUSED', 'DRIVER OOM', 'BAD FREES', 'COMPUTE LIMIT'];
  return formatTable([heading, ...rows], '  ');
}

function cardDetails(card: GroupCard, cards: readonly Card[]): string[] {
  const label: string = `  Card ${cardLabel(card.uuid, cards)}`;
  const lines: string[] = kindsText(card) ? [`${label} holds ${kindsText(card)}.`] : [];
  const compute: string[] = [];
  if (card.computeUsedPercent !== null) compute.push(`${Math.round(card.computeUsedPercent)}% of its time in use`);
  if (card.computeHeldMs > 0) compute.push(`launches held back for ${heldText(card)} in all`);
  if (compute.length > 0) lines.push(`${label}: ${compute.join('; ')}.`);
  const [last] = card.lastRefusals;
  if (last) {
    const asked: string = `${formatSize(last.requestedBytes)} (${last.kind}) to process ${last.pid}`;
    lines.push(
      `${label} last refused ${asked} ${ago(Date.now() - last.timeMs)}, with ${formatSize(last.usedBytes)} in use.`,
    );
  }
  if (card.environmentCap)
    lines.push(`${label}: the environment caps each new process at ${capText(card.environmentCap)}.`);
  return lines;
}

function processTable({ processes }: GroupStatus, cards: readonly Card[]): string {
  const capped: boolean = processes.some(({ cap }) => cap !== null);
  const rows = processes.flatMap(({ pid, command, cap, cards: visible }) => {
    const used = visible.filter(({ usedBytes }) => usedBytes > 0);
    const own: string[] = capped ? [cap ? capText(cap) : '-'] : [];
    if (used.length === 0) return [[pid, command, '-', formatSize(0), ...own]];
    return used.map((card) => [
      pid,
      command,
      cardLabel(card.uuid, cards),
      formatSize(card.usedBytes),
      ...own,
      kindsText(card, card.overheadEstimated),
    ]);
  });
  return formatTable([['PID', 'COMMAND', 'CARD', 'USED', ...(capped ? ['OWN CAP'] : []), 'BY KIND'], ...rows], '  ');
}

function groupLines(group: GroupStatus, cards: readonly Card[]): string[] {
  const count: number = group.processes.length;
  const shown: GroupCard[] = orderedCards(group, cards);
  return [
    `Group ${safeText(group.name)}: ${count === 0 ? 'idle' : plural(count, 'process', 'processes')}`,
    ...(shown.length > 0 ? [cardTable(shown, cards)] : []),
    ...shown.flatMap((card) => cardDetails(card, cards)),
    ...(count > 0 ? [processTable(group, cards)] : []),
  ];
}

export function statusText({ cards, groups, unreadable }: Status): string {
  const none = "No groups: nothing here is limited. Start with 'vgpu-ctl run --memory 8GiB -- COMMAND'.";
  return paragraphs(
    cards.length > 0 ? [machineTable(cards)] : [],
    ...groups.map((group) => groupLines(group, cards)),
    ...unreadable.map(({ name, error }) => [safeText(`Group ${name} can't be read: ${error}`)]),
    groups.length + unreadable.length === 0 ? [none] : [],
  );
}
