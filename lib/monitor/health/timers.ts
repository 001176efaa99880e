import { setTimeout as sleep } from 'node:timers/promises';

/** Resolves with the promise's value, or with undefined once the time is up. */
export function within<T>(promise: Promise<T>, ms: number): Promise<T | undefined> {
  const timer = new AbortController();
  return Promise.race([promise, sleep(ms, undefined, { ref: false, signal: timer.signal })]).finally(() =>
    timer.abort(),
  );
}

/** Sleeps, but not past the signal. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  if (ms > 0) await sleep(ms, undefined, { signal }).catch(() => undefined);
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
