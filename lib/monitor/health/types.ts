import type { XidClass } from './xids';

/** `unknown` means that nothing is known to be wrong, but that faults would not be seen. */
export type Health = 'healthy' | 'unhealthy' | 'unknown';

/** Why NVML as a whole can't tell any card's health. */
export type TroubleReason = 'starting' | 'no-driver' | 'no-cards' | 'nvml-error' | 'nvml-hung';

export type HealthReason =
  'ok' | 'no-events' | 'polled' | 'paused' | 'disabled' | 'fault' | 'lost' | 'missing' | 'card-error' | TroubleReason;

export interface Verdict {
  health: Health;
  reason: HealthReason;
  /** A sentence for people. It keeps NVML's own error. */
  detail: string;
}

export interface CardName {
  /** NVML's index; null once the card is missing. */
  index: number | null;
  /** Null for a card that was already lost when it was first seen. */
  uuid: string | null;
}

export interface XidCount {
  xid: number;
  class: XidClass;
  count: number;
}

export interface CardHealth extends CardName, Verdict {
  name: string;
  /** The counts are since the watcher started. */
  xids: XidCount[];
  eccErrors: { corrected: number; uncorrected: number };
}

export interface HealthStatus {
  /** NVML is not known to fail, and no card is unhealthy. */
  ok: boolean;
  /** When the watcher started. Null if none runs: past events are then unknown. */
  watchedSince: string | null;
  /** Set while something applies to all cards: NVML's trouble, a pause, or that checks are disabled. */
  overall: Verdict | null;
  cards: CardHealth[];
}

export interface HealthPause {
  /** Null if the pause was ended. */
  until: string | null;
  watchers: number;
}

/** One line of the watcher's log. Cards that change alike share a line. */
export type HealthChange = { time: string; cards: CardName[]; detail: string } & (
  | ({ type: 'state' } & Verdict)
  | ({ type: 'event' } & XidCount)
  | { type: 'warning' }
);
