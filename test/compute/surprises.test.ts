// Changes of cap, and kernels that are not what they seemed.
import { describe, expect, test } from 'vitest';
import { CARDS, type Group, runsOn } from './model';

describe.for(CARDS)('changes and surprises, on an %s card', (card) => {
  const run = runsOn(card);

  test.for([{ batch: 100 }, {}])(
    'a busy job slows to a new cap, and is not charged for what it had queued: %o',
    (job) => {
      const [group] = run([{ kernel_us: 5000, change_ms: 1000, new_cap: 10, ...job }], { seconds: 11 });
      expect(group!.longestHoldMs).toBeLessThanOrEqual(group!.mostQueuedMs + 200);
      expect(group!.miss(10, 8)).toBeLessThanOrEqual(2);
    },
  );

  test('long kernels that a neighbour has made late do not let each other past the cap', () => {
    const neighbour = { kernel_us: 3, launch_us: 5, start_ms: 600 };
    const [, group] = run([neighbour, { cap: 10, kernel_us: 50_000, names: 10 }], { seconds: 14 });
    expect(group!.share(0)).toBeLessThanOrEqual(12);
    expect(group!.share(0)).toBeGreaterThanOrEqual(8);
  });

  test('very long kernels that a group’s processes run side by side are charged once', () => {
    const [group] = run([{ cap: 50, kernel_us: 700_000, processes: 4, batch: 1 }], { seconds: 29 });
    expect(group!.share(0)).toBeGreaterThan(38);
    expect(group!.share(0)).toBeLessThan(62); // a round of four is 10 points
  });

  test('a debt at 1% is earned at the new rate, once the cap is raised', () => {
    const [group] = run([{ cap: 1, kernel_us: 300_000, batch: 1, change_ms: 1000, new_cap: 90 }]);
    expect(group!.share(0.5, 1)).toBe(0);
    expect(group!.share(1.5, 1.6)).toBeGreaterThan(0);
  });

  test.for([5, 100])(
    'the queue stays bounded when a 10 µs kernel, launched every %i µs, turns to 50 ms',
    (launch_us) => {
      const [group] = run([{ cap: 20, kernel_us: 10, launch_us, change_ms: 2000, new_kernel_us: 50_000 }]);
      expect(group!.mostQueuedMs).toBeLessThanOrEqual(32 * 50);
    },
  );

  test.for([4, 8, 16])('it does so for each of a group’s %i processes', (processes) => {
    const job = { cap: 20, kernel_us: 10, processes, change_ms: 2000, new_kernel_us: 50_000 };
    const [group] = run([job], { seconds: 29 });
    expect(group!.mostQueuedMs).toBeLessThanOrEqual(32 * 50);
  });

  test.for([0, 1])('16 threads are served in order (batches of %i)', (batch) => {
    const [group] = run([{ cap: 30, threads: 16, kernel_us: 50_000, batch }], { seconds: 9 });
    expect(group!.fewestLaunches).toBeGreaterThanOrEqual(3);
    expect(group!.longestHoldMs).toBeLessThan((17 * 50) / 0.3);
  });

  test.for([[[]], [[{ cap: 60 }]]])(
    'a process of short kernels gets as much as a sibling of long ones, beside %j',
    ([neighbours]) => {
      const [group] = run([{ cap: 30, processes: 2, kernel_us: 50_000, first_kernel_us: 20 }, ...neighbours!]);
      expect(Math.min(...group!.processUs) / Math.max(...group!.processUs)).toBeGreaterThan(0.85);
    },
  );

  test('the time that first launches spend on the host is not charged', () => {
    const [group] = run([{ cap: 20, names: 20, load_ms: 100, kernel_us: 100, batch: 20, pause_us: 1e7 }]);
    expect(group!.requestUs[0]).toBeLessThan(2.1e6);
  });

  test.for<Group>([
    { kernel_us: 2000, batch: 1 },
    { kernel_us: 20_000, batch: 3, names: 3 },
  ])('a kernel that spins until the next launch is queued is not kept waiting: %o', (job) => {
    const [group] = run([{ cap: 20, gated: 1, ...job }]);
    expect(group!.timeouts).toBe(0);
    expect(group!.miss(20)).toBeLessThanOrEqual(2);
    expect((group!.launches * job.kernel_us!) / 6e4).toBeGreaterThan(19);
  });
});
