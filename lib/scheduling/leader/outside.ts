// A dead process's memory comes back late, and until then looks like that of a program outside the shim. Time tells
// them apart.
import { SLACK_BYTES } from '../policy/room';
import type { QueueCard } from '../policy/types';

/** Use that has appeared within this time is expected to go again. */
const RETURN_MS = 10_000;

/** With no past to go by, use that has lasted this long is expected to stay. */
const SETTLE_MS = 2000;

/** One card's use that no notice accounts for, over time. */
export class OutsideHistory {
  /** Each is the least since the one before it. */
  private lows: { timeMs: number; bytes: number }[] = [];
  private firstMs: number | undefined;

  add(bytes: number, timeMs: number): Pick<QueueCard, 'returningBytes' | 'isSettled'> {
    this.firstMs ??= timeMs;
    this.lows = [...this.lows.filter((low) => low.bytes < bytes && timeMs - low.timeMs < RETURN_MS), { timeMs, bytes }];
    const least: number = this.lows[0]?.bytes ?? bytes;
    return {
      returningBytes: bytes - least,
      isSettled: least <= SLACK_BYTES || Math.abs(timeMs - this.firstMs) >= SETTLE_MS,
    };
  }
}
