// Jobs whose kernels wait for each other.
import { describe, expect, test } from 'vitest';
import { CARDS, fairShares, type Group, runsOn } from './model';

describe.for(CARDS)('ranks, on an %s card', (card) => {
  const run = runsOn(card);

  describe.for([
    [40, 40],
    [30, 60],
    [70, 70],
    [40, 0],
  ])('two jobs on two cards, at %i and %i%%', (caps) => {
    test.for<Group>([
      { kernel_us: 2000, meet_us: 100 },
      { kernel_us: 2000, meet_us: 100, batch: 1 },
      { kernel_us: 200, meet_us: 50, batch: 20 },
      { kernel_us: 20_000, meet_us: 1000, batch: 1 },
      { kernel_us: 50, meet_us: 20 },
      { kernel_us: 2000, meet_us: 20_000, batch: 1 },
      { kernel_us: 2000, meet_us: 100, extra_every: 1 },
      { kernel_us: 2000, meet_us: 5000, extra_every: 1, batch: 1 },
      { kernel_us: 10_000, meet_us: 1000, extra_every: 10 },
    ])('whose ranks wait for each other take under 1.2 times what their shares imply: %o', (job) => {
      const ranks = { processes: 2, cards: 2, launch_us: 5, ...job };
      const stepsAlone = (2 * 8e6) / (job.kernel_us! + job.meet_us!);
      run(
        caps.map((cap) => ({ cap, ...ranks })),
        { seconds: 8 },
      ).forEach((group, i) => {
        expect((stepsAlone * fairShares(caps)[i]!) / 100 / group.launches).toBeLessThan(1.2);
        expect(group.share()).toBeLessThan((caps[i] || 100) + 2);
      });
    });
  });

  test.for<Group>([
    { kernel_us: 50_000, meet_us: 50_000 },
    { kernel_us: 20_000, meet_us: 50_000, vary_percent: 10 },
    { kernel_us: 10_000, meet_us: 50_000, vary_percent: 50 },
  ])('two jobs whose waits hide in long collectives are found to need keeping in step: %o', (job) => {
    const ranks = { processes: 2, cards: 2, launch_us: 5, batch: 1, ...job };
    const [free] = run([{ ...ranks, shim: 0 }], { seconds: 29 });
    const capped = { ...ranks, cap: 40 };
    for (const group of run([capped, capped], { seconds: 29 }))
      expect((0.4 * free!.launches) / group.launches).toBeLessThan(1.2);
  });

  test('two jobs whose collectives run on a stream of their own keep their pace', () => {
    const ranks = {
      processes: 2,
      cards: 2,
      kernel_us: 2000,
      meet_us: 1000,
      batch: 4,
      extra_every: 4,
      streams: 2,
      meets_aside: 1,
    };
    const [free] = run([{ ...ranks, shim: 0 }], { seconds: 12 });
    const capped = { ...ranks, cap: 40 };
    for (const group of run([capped, capped], { seconds: 12 }))
      expect((0.4 * free!.launches) / group.launches).toBeLessThan(1.2);
  });

  test.for([10_000, 20_000])(
    'a rank of unrelated %i µs kernels is not slowed by rivals on the other card',
    (kernel_us) => {
      const job = { cap: 60, processes: 2, cards: 2, batch: 4, kernel_us, vary_percent: 50, names: 50 };
      const [group] = run([job, { cap: 90, kernel_us: 3000 }, { cap: 90, kernel_us: 500 }], { seconds: 29 });
      const onBothCards = (100 * group!.launches * kernel_us) / 29e6;
      expect(onBothCards - group!.share(0)).toBeGreaterThan(57);
    },
  );

  test.for<Group>([
    { processes: 4, kernel_us: 30_000, meet_us: 100, batch: 1 },
    { processes: 2, kernel_us: 40_000, meet_us: 25_000, batch: 1 },
    { processes: 2, kernel_us: 20_000, meet_us: 20_000 },
  ])('ranks with long kernels stay in step across two cards: %o', (job) => {
    const [group] = run([{ cap: 30, cards: 2, ...job }], { seconds: 29 });
    const implied = (2 * 29e6 * 0.3) / (job.kernel_us! + job.meet_us!);
    expect(implied / group!.launches).toBeLessThan(1.2);
  });

  test.for([2, 1])('a job of two ranks and a job of %i share their parent’s cap equally, beside a third', (cards) => {
    const ranks = { processes: 2, cards: 2, kernel_us: 2000, meet_us: 100, launch_us: 5 };
    const inside = { parent_cap: 40, cap: 90 };
    const groups = [
      { ...inside, ...ranks },
      { ...inside, ...(cards > 1 && ranks) },
      { cap: 50, ...ranks },
    ];
    const misses = run(groups, { seconds: 13 }).map((group, i) => group.miss([20, 20, 50][i]!));
    expect(Math.max(...misses)).toBeLessThanOrEqual(2);
  });

  test('unrelated jobs of one group on two cards are not kept in step by a chance late kernel', () => {
    const job = { cap: 30, processes: 2, cards: 2, kernel_us: 50_000, first_kernel_us: 20, long_every: 3000 };
    expect(run([job], { seconds: 8 })[0]!.miss(30)).toBeLessThanOrEqual(3.34);
  });

  test.for<Group>([
    { streams: 2, batch: 2 },
    { processes: 2, batch: 1 },
  ])('kernels that wait for each other on one card go on within the cap: %o', (shape) => {
    const job = { kernel_us: -1, meet_us: 100, ...shape };
    for (const cap of [10, 50]) {
      const [[capped], [free]] = [run([{ cap, ...job }]), run([{ shim: 0, ...job }])];
      expect(capped!.share()).toBeLessThan(cap + 2);
      expect(capped!.launches).toBeGreaterThan((free!.launches * cap) / 100 / 5);
    }
  });

  test.for<Group>([
    { processes: 2 },
    { processes: 8 },
    { processes: 8, batch: 1 },
    { processes: 4, extra_every: 100 },
    { processes: 8, cards: 2 },
  ])('ranks that share a card keep their cap, and do not spend it waiting for each other: %o', (shape) => {
    const job = { kernel_us: 300, meet_us: 50, launch_us: 5, ...shape };
    const [[capped], [free]] = [{ cap: 30 }, { shim: 0 }].map((how) => run([{ ...how, ...job }], { seconds: 20 }));
    expect(capped!.share(0)).toBeLessThan(32);
    expect(capped!.launches).toBeGreaterThan((free!.launches * 0.3) / 3);
  });

  test.for<Group>([{ processes: 16 }, { processes: 4, streams: 4 }])('many such ranks keep their cap: %o', (shape) => {
    const job = { cap: 30, kernel_us: 300, meet_us: 50, launch_us: 50, ...shape };
    expect(run([job], { seconds: 20 })[0]!.share(0)).toBeLessThan(32);
  });
});
