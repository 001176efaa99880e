// A group's limits and use in words, for status, top, set-limit and unset-limit.

import type { Refusal, Usage } from '../../core/addon';
import type { Card } from '../../core/cards';
import { formatSize, safeText } from '../../core/text';
import type { GroupCard, GroupStatus, Limits } from '../../quota/groups/types';

/** `brief` is for the narrow columns of top. */
export function memoryText({ memoryLimit, memoryLimitBytes: bytes }: Limits, brief = false): string {
  const percentage = memoryLimit?.endsWith('%') ? memoryLimit : undefined;
  if (bytes === 0) return brief ? 'deny' : 'denied';
  if (bytes === null) return percentage ?? (brief ? 'none' : 'unlimited');
  return percentage && !brief ? `${formatSize(bytes)} = ${percentage}` : formatSize(bytes);
}

function computeText({ computeLimitPercent: percent, computeStrict }: Limits): string {
  return percent === null ? 'unlimited' : `${percent}%${computeStrict ? '' : ' when shared'}`;
}

/** A group that holds nothing on a card has no use of it that is worth a word. */
export function showsComputeUse({ computeUsedPercent, usedBytes }: GroupCard): boolean {
  return computeUsedPercent !== null && usedBytes > 0;
}

/** `12 of 30%`, for top. */
export function computeUseText({ computeLimitPercent: limit, computeUsedPercent: used }: GroupCard): string {
  if (used !== null) return `${Math.round(used)} of ${limit ?? 100}%`;
  return limit === null ? '-' : `${limit}%`;
}

/** A card's memory limit and its compute limit, each with where it comes from. */
export function limitCells(card: GroupCard): [memory: string, compute: string] {
  const withSource = (text: string, source: string | null): string => (source === null ? text : `${text} (${source})`);
  return [withSource(memoryText(card), card.memorySource), withSource(computeText(card), card.computeSource)];
}

/** Those of one group's limits on a card that are lower than another's; empty if none is. */
export function lowerText(card: Limits, than: Limits): string {
  const isLower = (field: 'memoryLimitBytes' | 'computeLimitPercent'): boolean =>
    (card[field] ?? Infinity) < (than[field] ?? Infinity);
  const parts: string[] = isLower('memoryLimitBytes') ? [memoryText(card)] : [];
  if (isLower('computeLimitPercent')) parts.push(`compute ${computeText(card)}`);
  return parts.join(', ');
}

/** Whose limit a refusal met, and who held the memory then. */
export function refusalCause({ group, limitBytes, usedBytes, holders, holderCount }: Refusal): string {
  if (group === null || limitBytes === null) return `with ${formatSize(usedBytes)} in use`;
  const listed = holders.map(({ command, pid, usedBytes: bytes }) => `${command} (${pid}) ${formatSize(bytes)}`);
  const more: string = holderCount > holders.length ? ` and ${holderCount - holders.length} more` : '';
  const held: string = listed.length > 0 ? `: ${listed.join(', ')}${more}` : '';
  return safeText(`with ${formatSize(usedBytes)} of group ${group}'s ${formatSize(limitBytes)} in use${held}`);
}

export function kindsText({ kindBytes }: Usage, estimated = false): string {
  return Object.entries(kindBytes)
    .filter(([, bytes]) => bytes > 0)
    .map(([kind, bytes]) => `${kind} ${formatSize(bytes)}${estimated && kind === 'overhead' ? ' (estimated)' : ''}`)
    .join(', ');
}

export function heldText({ computeHeldMs }: GroupCard): string {
  return `${(computeHeldMs / 1000).toFixed(1)} s`;
}

/** Its index; or, for a card that the driver does not show here, the start of its UUID. */
export function cardLabel(uuid: string, cards: readonly Card[]): string {
  return String(cards.find((card) => card.uuid === uuid)?.index ?? uuid.slice(0, 12));
}

/** In the machine's order; a ledger has them in the order of first use. */
export function orderedCards(group: GroupStatus, cards: readonly Card[]): GroupCard[] {
  const rank = ({ uuid }: GroupCard): number =>
    cards.find((card) => card.uuid === uuid)?.index ?? Number.MAX_SAFE_INTEGER;
  return group.cards.toSorted((a, b) => rank(a) - rank(b));
}

/** Such as `low priority (set-limit)`. Empty for a group that has none of its own, and is at normal. */
export function priorityText({ priority, prioritySource, effectivePriority }: GroupStatus): string {
  if (priority === effectivePriority) return `${priority} priority (${prioritySource})`;
  if (priority === null)
    return effectivePriority === 'normal' ? '' : `${effectivePriority} priority (from a group above)`;
  return `${effectivePriority} priority (from a group above; its own is ${priority})`;
}
