// The cards, as placement needs them.
import { type Answer, addon, type Card, type NvmlLibrary, type NvmlSession } from '../core/addon';
import { cardsOf } from '../core/cards';
import { sharedFaultyUuids } from '../monitor/health/shared-faults';
import { Store } from '../monitor/health/store';

export interface PlacedCard extends Card {
  /** The most that programs can have: its size, less what the driver keeps. Zero where NVML has no figures. */
  capacityBytes: number;
}

export interface FaultyCard {
  uuid: string | null;
  /** Only from one's own record: another's may count the cards of another container. */
  index: number | null;
}

/** Those that any user's `health` has found a fault in. */
export function faultyCards(healthFolder: string, machineFolder: string): FaultyCard[] {
  const own: FaultyCard[] = new Store(healthFolder, () => undefined).load().filter(({ fault }) => fault);
  return [...own, ...sharedFaultyUuids(machineFolder).map((uuid) => ({ uuid, index: null }))];
}

export function placedCards(answer: Answer): PlacedCard[] {
  return cardsOf(answer).map((card) => {
    const driverBytes: number = answer.readings[card.index]?.driverBytes ?? 0;
    return { ...card, capacityBytes: (card.totalBytes ?? 0) - driverBytes };
  });
}

/** NVML, kept open between readings. It asks nothing of the cards at `skipped` indices, which may hang. */
export class CardReader {
  private readonly session: NvmlSession;
  private readonly opened: Promise<Answer>;

  constructor(
    library: NvmlLibrary,
    private readonly skipped: number[],
  ) {
    this.session = new (addon().NvmlSession)(library, 0);
    this.opened = this.session.open();
  }

  /** It may never end, and does not keep the process alive. */
  async read(): Promise<PlacedCard[]> {
    const opened: Answer = await this.opened;
    return placedCards(opened.failure ? opened : await this.session.inspect(this.skipped));
  }

  close(): void {
    void this.session.close();
  }
}
