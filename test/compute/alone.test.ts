// One capped group that has the card to itself.
import { describe, expect, test } from 'vitest';
import { CARDS, type Group, MIXED, runsOn, tolerance } from './model';

describe.for(CARDS)('a group alone, on an %s card', (card) => {
  const run = runsOn(card);

  describe.for([20, 1000, 50_000, MIXED])('with kernels of %i µs (0 is mixed)', (kernel_us) => {
    test.for<Group>([
      {},
      { batch: 1 },
      { streams: 4 },
      { processes: 2, batch: 4 },
      { processes: 8 },
      { processes: 8, streams: 2, batch: 8 },
    ])('gets its cap: %o', (shape) => {
      for (const cap of [10, 50, 90])
        expect(run([{ cap, kernel_us, ...shape }])[0]!.miss(cap), `${cap}`).toBeLessThanOrEqual(
          kernel_us === MIXED ? 3 : 2,
        );
    });
  });

  test.for<Group>([
    { names: 500 },
    { names: 1000, long_every: 1000 },
    { long_every: 200 },
    { long_every: 1000 },
    { long_every: 1000, batch: 1 },
    { long_every: 5000 },
    { launch_us: 5, batch: 1 },
  ])('gets its cap with short kernels and %o', (job) => {
    for (const cap of [10, 50, 75])
      expect(run([{ cap, kernel_us: 20, ...job }])[0]!.miss(cap), `${cap}`).toBeLessThanOrEqual(2);
  });

  test.for([5000, 50_000])('gets its cap while every kernel of %i µs is new', (kernel_us) => {
    expect(run([{ cap: 10, kernel_us, names: 200 }])[0]!.miss(10)).toBeLessThanOrEqual(tolerance([kernel_us]));
  });

  test.for<Group>([
    { kernel_us: 20, batch: 1, period_us: 50 },
    { kernel_us: 10, launch_us: 5, batch: 1, period_us: 25 },
    { kernel_us: 2, launch_us: 5 },
    { kernel_us: 20, batch: 100, period_us: 5000 },
    { kernel_us: 10_000, batch: 4, period_us: 100_000 },
    { kernel_us: 50_000, batch: 1, period_us: 120_000 },
    { kernel_us: 1000, batch: 100, period_us: 250_000 },
    { kernel_us: 10_000, batch: 4, period_us: 25_000, streams: 4 },
    { kernel_us: 1000, batch: 10, period_us: 100_000, processes: 4 },
    { kernel_us: 20, batch: 2000, period_us: 100_000, names: 2000 },
  ])('that needs less than its cap loses under 2%: %o', (job) => {
    const [[capped], [free]] = [run([{ cap: 50, ...job }]), run([{ shim: 0, ...job }])];
    expect(free!.share()).toBeLessThan(50);
    expect(capped!.share(0)).toBeGreaterThan(0.98 * free!.share(0));
  });

  test('remembers hundreds of kernels, so that most launches go untimed', () => {
    const [group] = run([{ cap: 90, kernel_us: 20, names: 500, batch: 500, period_us: 15_000 }], { seconds: 20 });
    expect(group!.timed / group!.launches).toBeLessThan(0.2);
  });

  test.for<Group>([
    { streams: 4, kernel_us: 300_000, names: 50 },
    { processes: 4, cards: 2, kernel_us: 20, first_kernel_us: 300_000, names: 50 },
  ])('very long kernels are not let through again and again for ones that seem late: %o', (job) => {
    expect(run([{ cap: 10, ...job }], { seconds: 29 })[0]!.share(8)).toBeLessThan(12);
  });

  test.for<Group>([
    { kernel_us: 200_000, names: 10 },
    { kernel_us: 700_000, batch: 1 },
  ])('processes that start together with very long kernels launch no more until that is paid for: %o', (job) => {
    const [group] = run([{ cap: 10, processes: 8, ...job }], { seconds: 29 });
    expect(group!.share(0, 8)).toBeGreaterThan(0);
    expect(group!.share(8)).toBe(0);
  });
});
