// Limits in words, for status, set-limit and unset-limit.

import type { Card } from '../../core/cards';
import { formatSize } from '../../core/text';
import type { GroupCard, GroupStatus, Limits } from '../../quota/groups/types';

export function memoryText({ memoryLimit, memoryLimitBytes: bytes }: Limits): string {
  if (bytes === 0) return 'denied';
  if (memoryLimit?.endsWith('%')) return bytes === null ? memoryLimit : `${formatSize(bytes)} = ${memoryLimit}`;
  return bytes === null ? 'unlimited' : formatSize(bytes);
}

export function computeText({ computeLimitPercent: percent, computeStrict }: Limits): string {
  return percent === null ? 'unlimited' : `${percent}%${computeStrict ? '' : ' when shared'}`;
}

export function withSource(text: string, source: string | null): string {
  return source === null ? text : `${text} (${source})`;
}

/** Only what a cap lowers. */
export function capText(cap: Limits): string {
  const parts: string[] = cap.memoryLimit === null ? [] : [memoryText(cap)];
  if (cap.computeLimitPercent !== null) parts.push(`compute ${computeText(cap)}`);
  return parts.join(', ');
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
