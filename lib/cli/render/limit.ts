// A group's limits and use in words, for status, top, set-limit and unset-limit.

import type { Card } from '../../core/cards';
import { formatSize } from '../../core/text';
import type { GroupCard, GroupStatus, Limits, Usage } from '../../quota/groups/types';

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

/** `12 of 30%`, for top. */
export function computeUseText({ computeLimitPercent: limit, computeUsedPercent: used }: GroupCard): string {
  if (limit === null) return '-';
  return used === null ? `${limit}%` : `${Math.round(used)} of ${limit}%`;
}

/** A card's memory limit and its compute limit, each with where it comes from. */
export function limitCells(card: GroupCard): [memory: string, compute: string] {
  const withSource = (text: string, source: string | null): string => (source === null ? text : `${text} (${source})`);
  return [withSource(memoryText(card), card.memorySource), withSource(computeText(card), card.computeSource)];
}

/** The limits that a process's own cap lowers, and no others. */
export function capText(cap: Limits): string {
  const parts: string[] = cap.memoryLimit === null ? [] : [memoryText(cap)];
  if (cap.computeLimitPercent !== null) parts.push(`compute ${computeText(cap)}`);
  return parts.join(', ');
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
