// Higher and lower priorities on one card.
import { describe, expect, test } from 'vitest';
import { CARDS, type Group, runsOn } from './model';

const percentile99 = (times: number[]) => times.toSorted((a, b) => a - b)[Math.floor(0.99 * times.length)]!;

describe.for(CARDS)('priority, on an %s card', (card) => {
  const run = runsOn(card);

  const low = { priority: -1, kernel_us: 200, launch_us: 5 };

  describe.for([
    [20_000, 1],
    [1000, 20],
    [20, 1000],
  ])('20 ms requests of %i µs kernels', ([kernel_us, batch]) => {
    test.for([0, 1000, 20_000, 77_000])(
      'with pauses of %i µs take at most 4% longer, on a card that is 95% busy',
      (pause_us) => {
        const job = { priority: 1, kernel_us: kernel_us!, batch: batch!, pause_us, launch_us: 5, start_ms: 1000 };
        const [high, filler] = run([job, low], { seconds: 8 });
        expect(percentile99(high!.requestUs)).toBeLessThanOrEqual(1.04 * 20_005);
        expect(high!.share() + filler!.share()).toBeGreaterThanOrEqual(95);
      },
    );
  });

  const requests = { priority: 1, batch: 20, period_us: 50_000, start_ms: 1000 };

  test.for<Group>([
    { processes: 2 },
    { processes: 16 },
    { processes: 8, names: 50, vary_percent: 50 },
    { processes: 4, batch: 1 },
    { processes: 4, streams: 4 },
  ])('a low job of several processes delays requests no more than one of a single process: %o', (job) => {
    const [high, filler] = run([requests, { ...low, ...job }], { seconds: 12 });
    expect(percentile99(high!.requestUs.slice(20))).toBeLessThanOrEqual(1.04 * 20_005);
    expect(high!.share() + filler!.share()).toBeGreaterThanOrEqual(95);
  });

  const idle = { priority: 1, batch: 1, kernel_us: 100, stop_ms: 100 };

  test.for<Group>([{ processes: 2 }, { processes: 4, batch: 1 }, { processes: 4, kernel_us: 100, launch_us: 200 }])(
    'beside a high job that is idle, processes fill the card and get equal time: %o',
    (job) => {
      const [{ processUs, share }] = run([{ ...low, ...job, start_ms: 1000 }, idle], { seconds: 12 });
      expect(Math.min(...processUs)).toBeGreaterThan((card === 'even' ? 0.9 : 0.5) * Math.max(...processUs));
      expect(share()).toBeGreaterThan(85);
    },
  );

  test('a high job that is idle does not make light processes wait for each other', () => {
    const light = { processes: 4, batch: 1, period_us: 20_000 };
    const [[beside], [alone]] = [run([light, idle]), run([light])];
    expect(percentile99(beside!.requestUs.slice(40))).toBeLessThan(1.1 * percentile99(alone!.requestUs.slice(40)));
  });

  test.for([
    [4, 700, 1031],
    [8, 3000, 1007],
    [16, 1000, 1000],
  ])(
    '%i processes of %i µs kernels that start during a request do not come to think them free',
    ([processes, kernel_us, start_ms]) => {
      const job = { cap: 10, processes: processes!, kernel_us: kernel_us!, start_ms: start_ms! };
      const [capped] = run([job, { ...requests, start_ms: 0 }], { seconds: 8 });
      expect(capped!.miss(10, 2)).toBeLessThanOrEqual(2);
    },
  );

  test('a low job whose kernel grows tenfold while it never has the card to itself keeps near its floor', () => {
    const job = { ...low, kernel_us: 50, change_ms: 3000, new_kernel_us: 700 };
    const [starved] = run([job, { priority: 1, batch: 100, start_ms: 1000 }], { seconds: 12 });
    expect(starved!.share(6)).toBeLessThan(8);
  });

  test.for([1, 2])('a false sibling in state %i does not keep a low job at its floor', (lie) => {
    const [filler] = run([low, { lie, pose: 1, priority: -1, start_ms: 1 }, requests], { seconds: 12 });
    expect(filler!.share()).toBeGreaterThan(55);
  });

  test('low ranks on two cards keep to their floor beside a job that never pauses', () => {
    const ranks = { ...low, processes: 2, cards: 2, meet_us: 50 };
    const [starved] = run([ranks, { priority: 1, batch: 100 }], { seconds: 20 });
    expect(starved!.share(5)).toBeGreaterThanOrEqual(2);
    expect(starved!.share(5)).toBeLessThan(3.5);
  });

  test.for<Group>([
    { kernel_us: 500, meet_us: 5000, batch: 4 },
    { kernel_us: 2000, meet_us: 5000 },
    { kernel_us: 2000, meet_us: 50, batch: 1 },
  ])('low ranks do not follow each other past their floor, when one card is taken: %o', (job) => {
    const ranks = { ...low, processes: 2, cards: 2, ...job };
    const [, starved] = run([{ priority: 1, batch: 100, start_ms: 1000 }, ranks], { seconds: 29 });
    expect(starved!.share(5)).toBeGreaterThanOrEqual(2);
    expect(starved!.share(5)).toBeLessThan(3.5);
  });

  test.for<Group>([
    { batch: 1 },
    { batch: 4, streams: 2 },
    { streams: 4, vary_percent: 50 },
    { batch: 50, processes: 2, streams: 2, names: 10 },
  ])('waits for the card, and streams that overlap, take nothing from a low job’s 2%: %o', (job) => {
    for (const start_ms of [0, 1000]) {
      const groups = [
        { priority: 1, batch: 100, start_ms },
        { ...low, ...job, start_ms: 500 },
      ];
      const [, starved] = run(groups, { seconds: 29 });
      expect(starved!.share(5)).toBeGreaterThanOrEqual(2);
      expect(starved!.share(5)).toBeLessThan(4.5);
    }
  });

  test.for<Group>([{ names: 10 }, { batch: 1, processes: 4 }])(
    'a low job of long kernels stays near its floor: %o',
    (job) => {
      const groups = [
        { priority: 1, batch: 100, start_ms: 5000 },
        { ...low, kernel_us: 20_000, ...job },
      ];
      const [, starved] = run(groups, { seconds: 29 });
      expect(starved!.share(10)).toBeGreaterThanOrEqual(2);
      expect(starved!.share(10)).toBeLessThan(5);
    },
  );

  test.for([20, 200, 500, 1000, 5000, 20_000])(
    'a low job of %i µs kernels keeps 2% if it starts together with a job that has no setting',
    (kernel_us) => {
      for (const processes of [1, 2]) {
        const [, starved] = run(
          [
            { batch: 100, processes },
            { ...low, kernel_us },
          ],
          { seconds: 20 },
        );
        expect(starved!.share(5), `beside ${processes}`).toBeGreaterThanOrEqual(2);
        expect(starved!.share(5), `beside ${processes}`).toBeLessThan(8); // a guess may be a third of the truth
      }
    },
  );

  test.for<Group>([{ start_ms: 300 }, { start_ms: 400, processes: 2 }])(
    'work that was queued before the other job stated its own is no debt on the floor: %o',
    (job) => {
      const [, starved] = run(
        [
          { batch: 100, ...job },
          { ...low, kernel_us: 5000 },
        ],
        { seconds: 20 },
      );
      expect(starved!.longestHoldMs).toBeLessThan(1000);
      expect(starved!.share(2)).toBeGreaterThanOrEqual(2);
    },
  );

  test('a low job keeps to its cap when it doubts what it timed alone', () => {
    const jobs = [
      { batch: 100, start_ms: 490, processes: 4 },
      { ...low, kernel_us: 5000, cap: 3, batch: 1 },
    ];
    expect(run(jobs, { seconds: 20 })[1]!.share(2)).toBeLessThan(3);
  });

  test('a low job that waits for each of its varied kernels keeps 2%', () => {
    const job = { ...low, batch: 1, vary_percent: 90 };
    const [, starved] = run([{ priority: 1, batch: 100, start_ms: 1000 }, job], { seconds: 29 });
    expect(starved!.share(5)).toBeGreaterThanOrEqual(2);
    expect(starved!.share(5)).toBeLessThan(3.5);
  });

  test.for<Group>([{}, { kernel_us: 20 }, { kernel_us: 5000 }, { processes: 4 }])(
    'a low job keeps 2% beside one that never pauses: %o',
    (job) => {
      const [, starved] = run(
        [
          { batch: 100, start_ms: 1000 },
          { ...low, ...job },
        ],
        { seconds: 10 },
      );
      expect(starved!.share(2)).toBeGreaterThanOrEqual(2);
      expect(starved!.share(2)).toBeLessThan(3.5);
    },
  );

  test('a low job of several processes does not come to think that its kernels take no time', () => {
    const [starved] = run([{ priority: -1, processes: 4, kernel_us: 100 }, {}], { seconds: 20 });
    expect(starved!.share(15)).toBeLessThan(4);
  });

  test('false siblings take no part of a low job’s 2%', () => {
    const liars = { lie: 1, pose: 1, priority: -1, processes: 9, start_ms: 1 };
    const [starved] = run([low, { priority: 1, batch: 100 }, liars], { seconds: 10 });
    expect(starved!.share(2)).toBeGreaterThanOrEqual(2);
  });

  test('a job that has long been paced has its 2% at once, when a busy neighbour is raised above it', () => {
    const raised = { batch: 100, change_ms: 4000, new_priority: 1 };
    const [, starved] = run([raised, { cap: 50, kernel_us: 200 }], { seconds: 10 });
    expect(starved!.share(5)).toBeGreaterThanOrEqual(2);
    expect(starved!.share(5)).toBeLessThan(3.5);
  });

  test.for<Group>([{}, { kernel_us: 10_000, change_ms: 2000, new_kernel_us: 40_000 }])(
    'a low job that never has the card to itself keeps to its floor: %o',
    (job) => {
      const [, starved] = run(
        [
          { priority: 1, batch: 100 },
          { ...low, ...job, start_ms: 1000 },
        ],
        { seconds: 29 },
      );
      expect(starved!.share(5)).toBeGreaterThanOrEqual(2);
      expect(starved!.share(5)).toBeLessThan(4);
    },
  );

  test('a high job’s cap holds, and the low job has the rest', () => {
    const [high, filler] = run([{ priority: 1, cap: 40 }, low]);
    expect(high!.miss(40)).toBeLessThanOrEqual(2);
    expect(filler!.share()).toBeGreaterThan(55);
  });

  test('low jobs take turns among themselves', () => {
    const [, first, second] = run([
      { batch: 20, pause_us: 80_000 },
      { ...low, cap: 20 },
      { ...low, cap: 45 },
    ]);
    expect(Math.max(first!.miss(20), second!.miss(45))).toBeLessThanOrEqual(2);
  });

  test.for([
    [0, 0],
    [1000, 0],
    [1000, 10],
  ])(
    'low ranks on two cards make way for requests from %i ms, with an extra launch every %i',
    ([start_ms, extra_every]) => {
      const job = { ...low, processes: 2, cards: 2, meet_us: 50, extra_every: extra_every! };
      const [ranks, high] = run([job, { ...requests, start_ms: start_ms! }], { seconds: 20 });
      expect(percentile99(high!.requestUs.slice(20))).toBeLessThanOrEqual(1.04 * 20_005);
      expect(ranks!.share()).toBeGreaterThan(50);
    },
  );
});
