// What set-limit and unset-limit say.

import { plural, safeText, shellQuote } from '../../core/text';
import type { GroupStatus } from '../../quota/groups/types';
import type { LimitChange } from '../../quota/limits/types';
import { formatTable } from './layout';
import { cardLabel, limitCells, lowerText, orderedCards, priorityText } from './limit';

const LISTED = 8;
const LEAST_CONTEXT_BYTES: number = 256 * 2 ** 20;

function shortList(items: readonly string[]): string {
  return items.slice(0, LISTED).join(', ') + (items.length > LISTED ? ` and ${items.length - LISTED} more` : '');
}

function limitTable({ group, cards }: LimitChange): string {
  const rows = orderedCards(group, cards).map((card) => [
    cardLabel(card.uuid, cards),
    cards.find(({ uuid }) => uuid === card.uuid)?.name ?? '',
    ...limitCells(card),
  ]);
  return formatTable([['CARD', 'NAME', 'MEMORY LIMIT', 'COMPUTE LIMIT'], ...rows], '  ');
}

/** Warnings about the new limit, and about the groups above and inside it whose limits are lower. */
function caveats({ group, cards, above, inside }: LimitChange): string[] {
  const lines: string[] = [];
  for (const card of orderedCards(group, cards)) {
    const label: string = `Card ${cardLabel(card.uuid, cards)}`;
    const limit: number = card.memoryLimitBytes ?? Number.NaN;
    if (limit > (card.cardBytes ?? limit))
      lines.push(`${label} is smaller than its limit, so the group may use all of it.`);
    if (limit > 0 && limit < LEAST_CONTEXT_BYTES)
      lines.push(`${label}: a CUDA context alone takes a few hundred MiB, so few programs will start.`);
    if (card.usedBytes > limit) {
      lines.push(`${label}: the group already holds more. Nothing is killed; allocations are refused until use falls.`);
    }
    const lower = (others: GroupStatus[]): string[] =>
      others.flatMap((other) => {
        const theirs = other.cards.find(({ uuid }) => uuid === card.uuid);
        const text: string = theirs ? lowerText(theirs, card) : '';
        const isForeseen: boolean = other.kind === 'environment' && other.processes.length === 0;
        return text ? `${isForeseen ? 'processes started from this environment' : other.name} at ${text}` : [];
      });
    if (lower(above).length > 0) lines.push(`${label}: it stays inside ${shortList(lower(above))}.`);
    if (lower(inside).length > 0) lines.push(`${label}: still lower inside it: ${shortList(lower(inside))}.`);
  }
  return lines;
}

function launchLine({ kind, name, ledger }: GroupStatus, simulated: boolean): string {
  const picked: string = kind === 'path' ? ` --ledger ${shellQuote(ledger)}` : ` --group ${name}`;
  const implied: boolean = name === 'default' && !process.env.VGPU_GROUP && !process.env.VGPU_LEDGER;
  return `  vgpu-ctl run${simulated ? ' --simulate' : ''}${implied ? '' : picked} -- COMMAND`;
}

/** `isSet` is false for unset-limit, after which there is no limit to launch a program under. */
function reachedLines(group: GroupStatus, simulated: boolean, isSet: boolean): string[] {
  if (group.kind === 'user') return ['It reaches running processes within a second.'];
  const count: number = group.processes.length;
  if (count > 0) return [`Reached ${plural(count, 'running process', 'running processes')}.`];
  if (!isSet) return ['Reached no running process.'];
  if (group.container || !['default', 'named', 'all-users', 'path'].includes(group.kind))
    return ["Reached no running process; the group's next ones will have it."];
  return [
    'Reached no running process. Only programs started under the shim are limited:',
    launchLine(group, simulated),
  ];
}

export function changeText(change: LimitChange, simulated: boolean, isSet: boolean): string {
  const { group, savedIn, leftAlone } = change;
  const lines: string[] = caveats(change);
  if (savedIn) lines.push(`Saved in ${savedIn}.`);
  if (leftAlone.length > 0) {
    const noun: string = leftAlone.length === 1 ? 'group' : 'groups';
    const hint: string = group.kind === 'default' ? ' Pick a group with --group.' : '';
    lines.push(`Left alone: the busy ${noun} ${shortList(leftAlone.map(({ name }) => name))}.${hint}`);
  }
  lines.push(...reachedLines(group, simulated, isSet));
  const title: string = [safeText(group.name), priorityText(group)].filter(Boolean).join(': ');
  return [`Group ${title}`, limitTable(change), ...lines.map(safeText)].join('\n');
}
