import { setTimeout } from 'node:timers/promises';

/** Sleeps, but not past the signal. */
export async function sleep(ms: number, signal: AbortSignal): Promise<void> {
  if (ms > 0) await setTimeout(ms, undefined, { signal }).catch(() => undefined);
}

/** Delays that double up to a ceiling. Each is shortened by up to a fifth, so that machines don't retry in step. */
export class Backoff {
  private tries = 0;

  constructor(
    private readonly firstMs: number,
    private readonly longestMs: number,
  ) {}

  next(): number {
    return Math.min(this.firstMs * 2 ** this.tries++, this.longestMs) * (1 - Math.random() / 5);
  }

  reset(): void {
    this.tries = 0;
  }
}
