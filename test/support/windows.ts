// Figures that depend on real time. A slow machine can spoil any one window, so a test measures until it has a good one.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import type { Machine as Simulator } from '../../lib/harness/simulator';

const PATIENCE_MS = 60_000;

/**
 * Measures again and again, until a window's figures are good, and returns those. They must be figures that a wrong
 * product never gives. What must hold in every window is asserted inside `isGood`, which then fails the test at once.
 */
export async function someWindow<T>(measure: () => Promise<T>, isGood: (figures: T) => boolean): Promise<T> {
  const spoilt: T[] = [];
  for (const end = performance.now() + PATIENCE_MS; performance.now() < end; ) {
    const figures = await measure();
    if (isGood(figures)) return figures;
    spoilt.push(figures);
  }
  const rounded = (_: string, value: unknown) => (typeof value === 'number' ? Number(value.toFixed(1)) : value);
  return expect.fail(`no window met ${isGood}: ${JSON.stringify(spoilt.slice(-20), rounded)}`);
}

/** The share is never more than `over` points above the limit, and reaches half of it. Load can only lower a share. */
export async function expectCapped(share: () => Promise<number>, limit: number, over = 6): Promise<void> {
  await someWindow(share, (percent) => {
    expect(percent, `the share under a limit of ${limit}%`).toBeLessThan(limit + over);
    return percent > limit / 2;
  });
}

/** The percentage of the next seconds for which the first card is busy. */
export async function cardShare(sim: Simulator, seconds: number): Promise<number> {
  const before = sim.truth();
  await sleep(1000 * seconds);
  const after = sim.truth();
  return (100 * (after.cards[0]!.busyNs - before.cards[0]!.busyNs)) / (after.nowNs - before.nowNs);
}
