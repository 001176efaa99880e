// What taking turns costs a job that has no cap.
import { describe, expect, test } from 'vitest';
import { CARDS, type Group, MIXED, runsOn, tolerance } from './model';

describe.for(CARDS)('turns harm nobody, on an %s card', (card) => {
  const run = runsOn(card);

  const launches = { kernel_us: 10, launch_us: 5 };
  const paused = (batch: number) => ({ ...launches, batch, pause_us: 2000 });

  test.for<Group>([
    launches,
    { ...launches, batch: 1 },
    ...[1, 10, 100, 500, 3000, 10_000].map(paused),
    { kernel_us: 3, launch_us: 5 },
    { kernel_us: 1000, batch: 20 },
    { kernel_us: 10_000, batch: 4, pause_us: 100_000 },
    { ...paused(1), names: 200 },
    { ...paused(10), names: 200 },
    { kernel_us: MIXED, batch: 1, pause_us: 10_000 },
  ])('an uncapped job loses under 5% against the card’s own slicing: %o', (job) => {
    for (const kernel_us of [100, 50_000]) {
      const [sliced] = run([
        { ...job, shim: 0 },
        { shim: 0, kernel_us },
      ]);
      for (const cap of [30, 90]) {
        const [uncapped, capped] = run([job, { cap, kernel_us }]);
        // Uneven slices may give it more than equal time, which turns are there to end. Switches are nobody's time.
        const busy = uncapped!.share() + capped!.share();
        const due = Math.min(sliced!.share(), cap < 50 ? 100 - cap : Math.max(busy, 90) / 2);
        expect(uncapped!.share(), `beside ${cap}% of ${kernel_us} µs`).toBeGreaterThan(0.95 * due);
        expect(capped!.miss(0)).toBeLessThanOrEqual(cap + tolerance([kernel_us]));
      }
    }
  });

  test.for<Group>([
    { cap: 30, kernel_us: 4, batch: 1 },
    { cap: 30, kernel_us: 4, batch: 4 },
    { cap: 20, kernel_us: 10, batch: 1, processes: 2 },
  ])('a capped job that leaves the card idle in its turn holds it for no more than its cap: %o', (job) => {
    const [capped, uncapped] = run([{ launch_us: 5, ...job }, { start_ms: 600 }]);
    expect(uncapped!.share()).toBeGreaterThan(0.95 * (100 - job.cap!));
    expect(capped!.share()).toBeGreaterThan(job.cap! / 8); // a 10 µs kernel may take 65 µs, with its switch
  });

  test.for<Group[][]>([
    [[{ cap: 40, kernel_us: 50, streams: 4 }, paused(100)]],
    [[{ cap: 40, kernel_us: 500, processes: 4, batch: 50 }, paused(100)]],
    [[{ cap: 30, kernel_us: 3000, streams: 4 }, paused(100)]],
    [
      [
        { cap: 40, kernel_us: 100, vary_percent: 20, streams: 4 },
        { kernel_us: 1000, vary_percent: 90, batch: 20, pause_us: 2000 },
      ],
    ],
    [
      [
        { cap: 30, kernel_us: 3000 },
        { kernel_us: 500, vary_percent: 90, batch: 20, pause_us: 10_000 },
      ],
    ],
  ])('a capped job does not pay for a neighbour’s bursts: %j', ([[job, neighbour]]) => {
    const [capped] = run([job!, { ...neighbour, start_ms: 600 }]);
    expect(capped!.miss(job!.cap!)).toBeLessThanOrEqual(2);
  });

  test('several processes that queue a few short kernels hold the card for under twice their cap', () => {
    const job = { cap: 20, kernel_us: 4, launch_us: 5, batch: 4, processes: 4 };
    expect(run([job, { start_ms: 600 }])[1]!.share()).toBeGreaterThan(100 - 2 * job.cap);
  });

  test('a capped job that waits for each short kernel does not pay for its waits behind a job that passes', () => {
    const [capped] = run([
      { cap: 30, kernel_us: 100, batch: 1 },
      { kernel_us: 3, launch_us: 5, start_ms: 600 },
    ]);
    expect(capped!.miss(30)).toBeLessThanOrEqual(card === 'even' ? 2 : 5); // each of its launches takes two switches
  });

  test.for([1, 10, 100])('a capped job keeps its share beside bursts of %i short kernels', (batch) => {
    expect(run([paused(batch), { cap: 40, kernel_us: 100 }])[1]!.miss(40)).toBeLessThanOrEqual(2);
  });

  test.for([1000, 50_000])(
    'a capped job of %i µs kernels does not pay for switches to a job that passes',
    (kernel_us) => {
      const [, capped] = run([paused(500), { cap: 40, kernel_us }]);
      expect(capped!.miss(40)).toBeLessThanOrEqual(tolerance([kernel_us]));
    },
  );

  test.for<Group>([
    { vary_percent: 50, pause_us: 10_000 },
    { vary_percent: 90, pause_us: 2000 },
  ])('a job that is mostly at work passes on no guess: %o', (job) => {
    const [capped] = run([
      { cap: 30, kernel_us: 200, processes: 2 },
      { kernel_us: 3000, batch: 4, ...job },
    ]);
    expect(capped!.miss(30, 2)).toBeLessThanOrEqual(2);
  });

  test.for<Group[][]>([
    [
      [
        { cap: 30, kernel_us: 10_000, batch: 50, names: 200 },
        { kernel_us: 500, launch_us: 5, batch: 10, pause_us: 2000, processes: 2 },
      ],
    ],
    [
      [
        { cap: 50, kernel_us: 100, vary_percent: 10, processes: 2, batch: 50 },
        { ...launches, batch: 10, pause_us: 200 },
      ],
    ],
  ])('a capped job is charged neither more nor less for what passes in its turn: %j', ([[job, neighbour]]) => {
    const [capped] = run([job!, { ...neighbour, start_ms: 600 }]);
    expect(capped!.miss(job!.cap!)).toBeLessThanOrEqual(3);
  });

  test.for<Group[]>([
    [{ kernel_us: 1000 }, { kernel_us: 500, batch: 4, pause_us: 1500 }],
    [{ kernel_us: 10_000 }, { kernel_us: 1000, batch: 4, period_us: 6000 }],
  ])('a job keeps its cap beside a bursty one, and costs it under 5%: %j', ([job, bursts]) => {
    const neighbour = { ...bursts, launch_us: 5, start_ms: 600 };
    const [capped, uncapped] = run([{ ...job, cap: 40 }, neighbour]);
    const [, sliced] = run([job!, neighbour].map((each) => ({ ...each, shim: 0 })));
    expect(capped!.miss(40)).toBeLessThanOrEqual(3);
    expect(uncapped!.share()).toBeGreaterThan(0.95 * Math.min(sliced!.share(), 60));
  });

  test.for<Group[]>([
    [{ batch: 50 }, { kernel_us: 1000, batch: 100 }],
    [{ batch: 50 }, { kernel_us: 2000, batch: 50 }],
    [
      { processes: 2, names: 10 },
      { kernel_us: 1000, batch: 100 },
    ],
  ])('a capped job spends its savings in a neighbour’s long pauses, and not in its bursts: %j', ([job, bursts]) => {
    const jobs = [
      { ...job, cap: 40, kernel_us: 20 },
      { ...bursts, pause_us: 50_000, launch_us: 5, start_ms: 600 },
    ];
    const [capped, uncapped] = run(jobs);
    const [, sliced] = run(jobs.map((each) => ({ ...each, cap: 0, shim: 0 })));
    expect(capped!.miss(40)).toBeLessThanOrEqual(2);
    expect(uncapped!.share()).toBeGreaterThan(0.95 * Math.min(sliced!.share(), 60));
  });

  const longBursts = { kernel_us: 1000, batch: 100, pause_us: 50_000 };

  test('a job with over half of the card does not give up its share to save for a pause', () => {
    expect(run([{ cap: 55 }, longBursts], { seconds: 8 })[0]!.miss(55)).toBeLessThanOrEqual(2);
  });

  test('a job with a small share usually waits under 64 ms more, to save for a pause', () => {
    const job = { cap: 5, batch: 45, period_us: 1_500_000 };
    const [group] = run([job, longBursts, { ...longBursts, batch: 170 }], { seconds: 12 });
    const requests = group!.requestUs.toSorted((a, b) => a - b);
    expect(requests[requests.length >> 1]).toBeLessThan(3 * 45_000 + 64_000); // in turns with two others
  });

  test.for([2, 5])('a low job under the same cap of %i does not take what another would save', (parent_cap) => {
    const jobs = [
      { parent_cap, start_ms: 3000 },
      { parent_cap, priority: -1 },
      { ...longBursts, processes: 4 },
    ];
    const [normal, low] = run(jobs, { seconds: 20 });
    expect(normal!.share(5)).toBeGreaterThan(2 * low!.share(5));
  });

  test('a capped job with little queued does not take its waits for the card to be pauses', () => {
    const [capped] = run([
      { cap: 40, kernel_us: 20, batch: 4 },
      { ...launches, batch: 100, pause_us: 200, start_ms: 600 },
    ]);
    expect(capped!.miss(40)).toBeLessThanOrEqual(2);
  });

  test('a rare long run is let off only the work that passed while it ran', () => {
    const [capped] = run([
      { cap: 40, kernel_us: MIXED, processes: 2 },
      { kernel_us: 500, vary_percent: 10, batch: 100, pause_us: 50_000, launch_us: 5, start_ms: 600 },
    ]);
    expect(capped!.miss(40)).toBeLessThanOrEqual(tolerance([MIXED]));
  });

  test('a capped job of many rare kernels does not keep a light job waiting while it times them', () => {
    const jobs = [
      { cap: 50, kernel_us: 20_000, streams: 2, names: 50 },
      { kernel_us: 500, launch_us: 5, names: 10, batch: 4, pause_us: 10_000, start_ms: 600 },
    ];
    const [, sliced] = run(jobs.map((job) => ({ ...job, cap: 0, shim: 0 })));
    expect(run(jobs)[1]!.share()).toBeGreaterThan(0.95 * sliced!.share());
  });

  test('a job that waits for every few short kernels does not hold the card idle for most of the time', () => {
    const [capped, uncapped] = run([{ cap: 40 }, { ...launches, batch: 4, pause_us: 200 }]);
    const [, sliced] = run([{ shim: 0 }, { ...launches, batch: 4, pause_us: 200, shim: 0 }]);
    expect(capped!.miss(40)).toBeLessThanOrEqual(2);
    expect(uncapped!.share()).toBeGreaterThan(sliced!.share());
  });

  test.for([1000, 5000, 20_000])('a kernel of %i µs that grows a little is not taken for switches', (kernel_us) => {
    for (const cap of [10, 30])
      for (const growth of [1.15, 1.3]) {
        const growing = { cap, kernel_us, change_ms: 4000, new_kernel_us: Math.round(kernel_us * growth) };
        const [capped] = run([growing, { batch: 20, pause_us: 20_000, start_ms: 600 }], { seconds: 12 });
        expect(capped!.miss(cap, 8), `${cap}%, by ${growth}`).toBeLessThanOrEqual(2);
      }
  });

  test('a capped job keeps its share beside one whose work out of turn is guessed', () => {
    const [, capped] = run([{ kernel_us: MIXED, batch: 1, pause_us: 10_000, start_ms: 600 }, { cap: 40 }]);
    expect(capped!.miss(40)).toBeLessThanOrEqual(2);
  });
});
