// The limit that a report suggests.
import type { CardFigures } from '../../core/addon';
import { GiB, MiB } from '../../core/sizes';

const HEADROOM = 1.1;

/** The peak, or what the launch would have held if a refused allocation had been granted. */
function neededBytes({ peakBytes, lastRefusals, cardBytes }: Figures): number {
  // A refusal's figure is of a whole group, which may have other members.
  const wanted = lastRefusals.map(({ usedBytes, requestedBytes }) => Math.min(usedBytes, peakBytes) + requestedBytes);
  // No limit would have granted more than the card has.
  return Math.max(peakBytes, ...wanted.filter((bytes) => bytes <= (cardBytes ?? Infinity)));
}

type Figures = Pick<CardFigures, 'peakBytes' | 'lastRefusals' | 'cardBytes'>;

export function suggestLimit(card: Figures): number | null {
  const needed: number = neededBytes(card);
  if (needed === 0) return null;
  const roomy: number = needed * HEADROOM;
  const step: number = roomy <= GiB ? 64 * MiB : roomy <= 8 * GiB ? 256 * MiB : GiB;
  const rounded: number = Math.ceil(roomy / step) * step;
  // Managed memory can be more than the card.
  const wholeCard: number = Math.ceil((card.cardBytes ?? Infinity) / MiB) * MiB;
  return needed <= wholeCard ? Math.min(rounded, wholeCard) : rounded;
}

/** A suggestion, as `--memory` takes it. */
export function spellLimit(bytes: number): string {
  return bytes % GiB === 0 ? `${bytes / GiB}GiB` : `${bytes / MiB}MiB`;
}
