// The cards, as placement needs them.
import type { Answer, Card } from '../core/addon';
import { cardsOf } from '../core/cards';
import { sharedFaultyUuids } from '../monitor/health/shared-faults';
import { Store } from '../monitor/health/store';
import type { CardName } from '../monitor/health/types';

export interface PlacedCard extends Card {
  /** The most that programs can have: its size, less what the driver keeps. Zero where NVML has no figures. */
  capacityBytes: number;
}

/** Those that any user's `health` has found a fault in. Another's record gives no index: it may be a container's. */
export function faultyCards(healthFolder: string, machineFolder: string): CardName[] {
  const own: CardName[] = new Store(healthFolder, () => undefined).load().filter(({ fault }) => fault);
  return [...own, ...sharedFaultyUuids(machineFolder).map((uuid) => ({ uuid, index: null }))];
}

export function placedCards(answer: Answer): PlacedCard[] {
  return cardsOf(answer).map((card) => {
    const driverBytes: number = answer.readings[card.index]?.driverBytes ?? 0;
    return { ...card, capacityBytes: (card.totalBytes ?? 0) - driverBytes };
  });
}
