import { setTimeout as sleep } from 'node:timers/promises';

/** Whether `work` has succeeded or failed within this time. With `ref` false, waiting does not keep the process alive. */
export async function settlesWithin(work: Promise<unknown>, ms: number, { ref = true } = {}): Promise<boolean> {
  const timer = new AbortController();
  const settled = Promise.allSettled([work]).then(() => true);
  return Promise.race([settled, sleep(ms, false, { ref, signal: timer.signal })]).finally(() => timer.abort());
}
