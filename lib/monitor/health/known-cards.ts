import type { NvmlFailure, Reading } from '../../core/addon';
import { describeFailure, NVML_DRIVER_NOT_LOADED, NVML_LIBRARY_NOT_FOUND } from './nvml';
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

/** Every card that this machine is known to have, or to have had. */
export class KnownCards {
  cards: TrackedCard[];
  /** What keeps NVML from telling any card's health. */
  trouble: Verdict | null = STARTING;

  constructor(
    saved: SavedCard[],
    readonly rules: XidRules,
  ) {
    this.cards = saved.map((card) => new TrackedCard(card, rules));
  }

  get saved(): SavedCard[] {
    return this.cards.map((card) => card.saved).filter((card) => card.uuid !== null);
  }

  /** The indices of the cards that wait for a reset, which an open handle would block. */
  get released(): number[] {
    return this.cards.flatMap(({ saved }) => (saved.fault && saved.index !== null ? [saved.index] : []));
  }

  withUuid(uuid: string | undefined): TrackedCard | undefined {
    return this.cards.find((card) => card.saved.uuid === uuid);
  }

  /** Whether the cards are where they were, so that a skipped index still means the card that it meant. */
  sameLayout(readings: Reading[], skipped: number[]): boolean {
    const listed = this.cards.filter((card) => card.saved.index !== null);
    return (
      listed.length === readings.length &&
      readings.every(({ index, uuid }) => {
        const card = this.at(index);
        return card && (skipped.includes(index) || (uuid ? uuid === card.saved.uuid : card.failure));
      })
    );
  }

  /** Takes in a reading of every index but the skipped ones. */
  read(readings: Reading[], skipped: number[] = []): void {
    const listed = readings.map((reading) => this.identify(reading, readings));
    for (const card of this.cards) if (!listed.includes(card)) card.saved.index = null;
    const missing = this.cards.filter(({ saved }) => saved.index === null && saved.uuid !== null);
    this.cards = [...listed, ...missing];
    readings.forEach((reading, i) => {
      if (!skipped.includes(reading.index)) listed[i]?.read(reading);
    });
  }

  /** Takes from a reading of all cards only what concerns the faulted ones. */
  readFaulted(readings: Reading[]): void {
    for (const reading of readings) {
      const card = this.identify(reading, readings);
      // If it has moved, the watcher's own next reading will find that out.
      if (card.saved.fault) card.read({ ...reading, index: card.saved.index ?? reading.index });
    }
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
    const overall = disabled ? DISABLED : (this.trouble ?? (this.cards.length ? null : NO_CARDS));
    const cards = this.cards.map((card) => card.health(overall));
    const ok = disabled || (!overall && cards.every((card) => card.health !== 'unhealthy'));
    return { ok, watchedSince, overall, cards };
  }

  private at(index: number): TrackedCard | undefined {
    return this.cards.find((card) => card.saved.index === index);
  }

  /** A lost or skipped card gives no UUID: it is the one that was at its index, unless that one is elsewhere now. */
  private identify({ index, uuid }: Reading, all: Reading[]): TrackedCard {
    const former = this.at(index);
    const moved = all.some((other) => other.uuid === former?.saved.uuid);
    const known = uuid ? this.withUuid(uuid) : moved ? undefined : former;
    return known ?? new TrackedCard({ index, uuid: uuid ?? null, name: '' }, this.rules);
  }
}
