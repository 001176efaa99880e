// What status says.
import type { Card } from '../../core/cards';
import { ago, formatSize, plural, safeText } from '../../core/text';
import type { GroupCard, GroupStatus, Status, Usage } from '../../quota/groups/types';
import { formatTable } from '../output';
import { capText, cardLabel, computeText, memoryText, orderedCards, withSource } from './limit';

function size(bytes: number | null): string {
  return bytes === null ? '-' : formatSize(bytes);
}

function machineTable(cards: readonly Card[]): string {
  const rows = cards.map((card) => [card.index, card.name, size(card.totalBytes), size(card.freeBytes), card.uuid]);
  return formatTable([['CARD', 'NAME', 'TOTAL', 'REALLY FREE', 'UUID'], ...rows]);
}

function kindsText({ kindBytes }: Usage, estimated = false): string {
  return Object.entries(kindBytes)
    .filter(([, bytes]) => bytes > 0)
    .map(([kind, bytes]) => `${kind} ${formatSize(bytes)}${estimated && kind === 'overhead' ? ' (estimated)' : ''}`)
    .join(', ');
}

function cardTable(shown: readonly GroupCard[], cards: readonly Card[]): string {
  const rows = shown.map((card) => [
    cardLabel(card.uuid, cards),
    withSource(memoryText(card), card.memorySource),
    formatSize(card.usedBytes),
    formatSize(card.peakBytes),
    card.refusals,
    card.driverOutOfMemory,
    card.badFrees,
    withSource(computeText(card), card.computeSource),
  ]);
  const heading = ['CARD', 'MEMORY LIMIT', 'USED', 'PEAK', 'REFUSED', 'DRIVER OOM', 'BAD FREES', 'COMPUTE LIMIT'];
  return formatTable([heading, ...rows], '  ');
}

function cardDetails(card: GroupCard, cards: readonly Card[]): string[] {
  const label: string = `  Card ${cardLabel(card.uuid, cards)}`;
  const lines: string[] = kindsText(card) ? [`${label} holds ${kindsText(card)}.`] : [];
  const compute: string[] = [
    ...(card.computeUsedPercent === null ? [] : [`${Math.round(card.computeUsedPercent)}% of its time in use`]),
    ...(card.computeHeldMs > 0 ? [`launches held back for ${(card.computeHeldMs / 1000).toFixed(1)} s in all`] : []),
  ];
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

function groupText(group: GroupStatus, cards: readonly Card[]): string {
  const count: number = group.processes.length;
  const shown: GroupCard[] = orderedCards(group, cards);
  return [
    `Group ${safeText(group.name)}: ${count === 0 ? 'idle' : plural(count, 'process', 'processes')}`,
    ...(shown.length > 0 ? [cardTable(shown, cards)] : []),
    ...shown.flatMap((card) => cardDetails(card, cards)),
    ...(count > 0 ? [processTable(group, cards)] : []),
  ].join('\n');
}

export function statusText({ cards, groups, unreadable }: Status): string {
  const sections: string[] = [
    ...(cards.length > 0 ? [machineTable(cards)] : []),
    ...groups.map((group) => groupText(group, cards)),
    ...unreadable.map(({ name, error }) => safeText(`Group ${name} can't be read: ${error}`)),
  ];
  if (groups.length + unreadable.length === 0) {
    sections.push("No groups: nothing here is limited. Start with 'vgpu-ctl run --memory 8GiB -- COMMAND'.");
  }
  return sections.join('\n\n');
}
