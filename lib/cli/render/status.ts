// What status says.
import { type Card, LOST_FIX, type LostCard, lostText } from '../../core/cards';
import { ago, formatSize, plural, safeText } from '../../core/text';
import { MISSED_WITHOUT_FOLDER } from '../../quota/groups/machine-folder';
import { depthsOf, withRefusalsOnce } from '../../quota/groups/tree';
import type { GroupCard, GroupProcess, GroupStatus, MachineFolder, Status } from '../../quota/groups/types';
import { formatTable, paragraphs } from './layout';
import {
  cardLabel,
  heldText,
  kindsText,
  limitCells,
  orderedCards,
  priorityText,
  refusalCause,
  showsComputeUse,
} from './limit';

export function size(bytes: number | null): string {
  return bytes === null ? '-' : formatSize(bytes);
}

/** The table of the cards, whose rows begin with an index. The lost ones are put in their places. */
export function cardLines(heading: string[], rows: (string | number)[][], lost: readonly LostCard[]): string[] {
  const lostRows = lost.map(({ index }) => [index, 'lost', ...heading.slice(2).map(() => '-')]);
  const all = [...rows, ...lostRows].sort(([a], [b]) => Number(a) - Number(b));
  if (all.length === 0) return [];
  return [formatTable([heading, ...all]), ...lost.map((card) => safeText(`${lostText(card)} ${LOST_FIX}`))];
}

function machineLines({ cards, lostCards }: Status): string[] {
  const rows = cards.map((card) => [card.index, card.name, size(card.totalBytes), size(card.freeBytes), card.uuid]);
  return cardLines(['CARD', 'NAME', 'TOTAL', 'REALLY FREE', 'UUID'], rows, lostCards);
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

/** What a group above this one leaves it, where that is less than its own limit does. */
function bindingLines(card: GroupCard, name: string, label: string): string[] {
  const { memoryBoundBy: memory, memoryRoomBytes: room, computeBoundBy: compute } = card;
  const lines: string[] = [];
  if (memory !== null && memory !== name)
    lines.push(`${label}: the memory limit of ${memory} binds, with ${formatSize(room ?? 0)} left.`);
  if (compute !== null && compute !== name) lines.push(`${label}: the compute limit of ${compute} binds.`);
  return lines.map(safeText);
}

function cardDetails(card: GroupCard, { name }: GroupStatus, cards: readonly Card[]): string[] {
  const label: string = `  Card ${cardLabel(card.uuid, cards)}`;
  const lines: string[] = kindsText(card) ? [`${label} holds ${kindsText(card)}.`] : [];
  lines.push(...bindingLines(card, name, label));
  const compute: string[] = [];
  if (showsComputeUse(card)) compute.push(`${Math.round(card.computeUsedPercent ?? 0)}% of its time in use`);
  if (card.computeHeldMs > 0) compute.push(`launches held back for ${heldText(card)} in all`);
  if (compute.length > 0) lines.push(`${label}: ${compute.join('; ')}.`);
  const [last] = card.lastRefusals;
  if (last) {
    const asked: string = `${formatSize(last.requestedBytes)} (${last.kind}) to process ${last.pid}`;
    lines.push(`${label} last refused ${asked} ${ago(Date.now() - last.timeMs)}, ${refusalCause(last)}.`);
  }
  return lines;
}

function processTable(processes: readonly GroupProcess[], cards: readonly Card[]): string {
  const rows = processes.flatMap(({ pid, command, cards: visible }) => {
    const used = visible.filter(({ usedBytes }) => usedBytes > 0);
    if (used.length === 0) return [[pid, command, '-', formatSize(0)]];
    return used.map((card) => [
      pid,
      command,
      cardLabel(card.uuid, cards),
      formatSize(card.usedBytes),
      kindsText(card, card.overheadEstimated),
    ]);
  });
  return formatTable([['PID', 'COMMAND', 'CARD', 'USED', 'BY KIND'], ...rows], '  ');
}

/** A process is listed once, in the innermost of its groups. */
function groupLines(group: GroupStatus, cards: readonly Card[], depth: number): string[] {
  const count: number = group.processes.length;
  const shown: GroupCard[] = orderedCards(group, cards);
  const own: GroupProcess[] = group.processes.filter((process) => process.group === group.name);
  const title: string = safeText(group.parent === null ? group.name : `${group.name}, inside ${group.parent}`);
  const facts: string[] = [count === 0 ? 'idle' : plural(count, 'process', 'processes'), priorityText(group)];
  const lines: string[] = [
    `Group ${title}: ${facts.filter(Boolean).join(', ')}`,
    ...(shown.length > 0 ? [cardTable(shown, cards)] : []),
    ...shown.flatMap((card) => cardDetails(card, group, cards)),
    ...(own.length > 0 ? [processTable(own, cards)] : []),
  ];
  return lines.map((text) => text.replace(/^/gm, '    '.repeat(depth)));
}

const NO_GROUPS = "No groups: nothing here is limited. Start with 'vgpu-ctl run --memory 8GiB -- COMMAND'.";

/** A paragraph for each group, then the `others`. */
export function bodyParagraphs({ cards, groups, unreadable }: Status, others: string[][] = []): string[][] {
  const depths: Map<string | null, number> = depthsOf(groups);
  const body: string[][] = [
    ...withRefusalsOnce(groups).map((group) => groupLines(group, cards, depths.get(group.name) ?? 0)),
    ...unreadable.map(({ name, error }) => [safeText(`Group ${name} can't be read: ${error}`)]),
    ...others,
  ];
  return body.length > 0 ? body : [[NO_GROUPS]];
}

export function folderLines({ error }: MachineFolder): string[] {
  if (error === null) return [];
  return [
    `A group started here can't use the machine's folder: ${MISSED_WITHOUT_FOLDER}.`,
    safeText(`Cause: ${error}.`),
  ];
}

export function statusText(status: Status): string {
  return paragraphs(machineLines(status), ...bodyParagraphs(status), folderLines(status.machineFolder));
}
