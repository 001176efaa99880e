import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Whether `work` has succeeded or failed within this time. With `ref` false, waiting does not keep the process alive.
 * It rejects if `signal` aborts first.
 */
export async function settlesWithin(
  work: Promise<unknown>,
  ms: number,
  { ref = true, signal }: { ref?: boolean; signal?: AbortSignal } = {},
): Promise<boolean> {
  const timer = new AbortController();
  const stop = (): void => timer.abort(signal?.reason);
  signal?.addEventListener('abort', stop);
  const settled = Promise.allSettled([work]).then(() => true);
  return Promise.race([settled, sleep(ms, false, { ref, signal: timer.signal })]).finally(() => {
    signal?.removeEventListener('abort', stop);
    timer.abort();
    signal?.throwIfAborted();
  });
}
