import type { NvmlFailure, Reading } from '../../core/addon';
import { describeFailure, NVML_DRIVER_NOT_LOADED, NVML_LIBRARY_NOT_FOUND } from './nvml';
import { READ_DEADLINE_MS, type ReadResult } from './read-once';
import { type SavedCard, TrackedCard } from './tracked-card';
import type { HealthStatus, Verdict } from './types';
import type { XidRules } from './xids';

const STARTING: Verdict = { health: 'unknown', reason: 'starting', detail: 'NVML has not answered yet' };
const DISABLED: Verdict = { health: 'unknown', reason: 'disabled', detail: 'DP_DISABLE_HEALTHCHECKS turns checks off' };
const NO_CARDS: Verdict = { health: 'unhealthy', reason: 'no-cards', detail: 'NVML lists no GPU' };

export function failedVerdict(failure: NvmlFailure): Verdict {
  const absent = failure.code === NVML_DRIVER_NOT_LOADED || failure.code === NVML_LIBRARY_NOT_FOUND;
  return { health: 'unhealthy', reason: absent ? 'no-driver' : 'nvml-error', detail: describeFailure(failure) };
}

export function hungVerdict(call: string, afterMs: number): Verdict {
  return { health: 'unhealthy', reason: 'nvml-hung', detail: `${call} has not returned after ${afterMs / 1000} s` };
}

export function troubleOf({ failure, hungCall }: ReadResult): Verdict | null {
  if (failure) return failedVerdict(failure);
  return hungCall ? hungVerdict(hungCall, READ_DEADLINE_MS) : null;
}

/** A lost card gives no UUID. It is one of the `silent`, which no reading names: if it can be, the one that was there. */
function guessCards(nameless: Reading[], silent: TrackedCard[]): Map<Reading, TrackedCard | undefined> {
  const stayed = nameless.map(({ index }) => silent.find(({ saved }) => saved.index === index));
  const others: TrackedCard[] = silent.filter((card) => !stayed.includes(card));
  return new Map(nameless.map((reading, i) => [reading, stayed[i] ?? others.shift()]));
}

/** Every card that this machine is known to have, or to have had. */
export class KnownCards {
  cards: TrackedCard[];
  /** What keeps NVML from telling any card's health. */
  trouble: Verdict | null = STARTING;
  /** Set while the cards are left alone. */
  pause: Verdict | null = null;
  /** Where a watcher would learn of an Xid now. */
  xidSource: 'events' | 'log' | 'none' = 'events';

  constructor(
    saved: SavedCard[],
    readonly rules: XidRules,
  ) {
    this.cards = saved.map((card) => new TrackedCard(card, rules));
  }

  get saved(): SavedCard[] {
    return this.cards.map((card) => card.saved).filter((card) => card.uuid !== null);
  }

  get awaitsReset(): boolean {
    return this.cards.some((card) => card.awaitsReset);
  }

  withUuid(uuid: string | undefined): TrackedCard | undefined {
    return this.cards.find((card) => card.saved.uuid === uuid);
  }

  /** Takes in a reading of every card. */
  read(readings: Reading[]): void {
    const silent: TrackedCard[] = this.cards.filter(
      ({ saved }) => !readings.some(({ uuid }) => uuid && uuid === saved.uuid),
    );
    const nameless: Reading[] = readings.filter(({ uuid }) => !uuid);
    const guesses: Map<Reading, TrackedCard | undefined> = guessCards(nameless, silent);
    const listed: TrackedCard[] = readings.map((reading) => {
      const { index, uuid } = reading;
      const known = uuid ? this.withUuid(uuid) : guesses.get(reading);
      const card = known ?? new TrackedCard({ index, uuid: uuid ?? null, name: '' }, this.rules);
      // To have been down counts as evidence of a reset, so it is not put on a card by a guess.
      if (uuid || !known || silent.length === nameless.length) card.read(reading, this.xidSource === 'events');
      else [card.saved.index, card.failure] = [index, reading.failure];
      return card;
    });
    const missing: TrackedCard[] = silent.filter((card) => !listed.includes(card) && card.saved.uuid !== null);
    for (const card of missing) card.saved.index = null;
    this.cards = [...listed, ...missing];
  }

  /** An operator says that a card was reset or taken out. Returns the UUIDs of the cards that this changed. */
  clear(which: string): string[] {
    const wanted = which.trim().toLowerCase();
    const chosen = this.cards.filter(({ saved: { fault, index, uuid } }) => {
      const named = ['all', String(index ?? 'all'), uuid?.toLowerCase()].includes(wanted);
      return named && (fault || index === null);
    });
    for (const card of chosen) card.clear('cleared by an operator');
    this.cards = this.cards.filter((card) => !chosen.includes(card) || card.saved.index !== null);
    return chosen.map((card) => card.saved.uuid ?? String(card.saved.index));
  }

  status(watchedSince: string | null): HealthStatus {
    const disabled = this.rules.nothingChecked;
    const overall = this.pause ?? (disabled ? DISABLED : (this.trouble ?? (this.cards.length ? null : NO_CARDS)));
    const { xidSource } = this;
    const cards = this.cards.map((card) =>
      card.health(overall, xidSource === 'events' || (xidSource === 'log' && card.saved.busId !== undefined)),
    );
    const ok = disabled || ((!overall || overall === this.pause) && cards.every((card) => card.health !== 'unhealthy'));
    return { ok, watchedSince, overall, cards };
  }
}
