// The pacing, as the shim compiles it, against two models of a card on a virtual clock. NVML gives no utilisation, unless
// a test says so. A miss is in points of the card's time.
import { describe, expect, test } from 'vitest';
import { CARDS, fairShares, type Group, MIXED, run as runOn, tolerance } from './model';

const at = <T>(list: T[], i: number) => list[i % list.length]!;

describe.for(CARDS)('on an %s card', (card) => {
  const run = (groups: Group[], options = {}) => runOn(groups, { card, ...options });

  describe('a group alone', () => {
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
  });

  describe('groups side by side', () => {
    const KERNELS = [[20], [1000], [50_000], [20, 50_000], [200, 5000, 20, 10_000]];
    const CAPS = [
      [30, 60],
      [25, 55],
      [10, 20, 30, 35],
      Array(8).fill(10),
      [70, 70],
      [20, 90, 90],
      [5, 10, 20, 30, 40, 50, 60, 70],
    ];

    test.for(CAPS.map((caps) => [caps]))(
      'get equal time up to caps of %j, however many processes each has',
      ([caps]) => {
        for (const kernels of KERNELS) {
          for (const processes of [[1], [1, 4]]) {
            const groups = caps.map((cap, i) => ({ cap, kernel_us: at(kernels, i), processes: at(processes, i) }));
            const misses = run(groups).map((group, i) => group.miss(fairShares(caps)[i]!));
            expect(Math.max(...misses), JSON.stringify(groups)).toBeLessThanOrEqual(tolerance(kernels));
          }
        }
      },
    );

    test.for(CAPS.map((caps) => [caps]))(
      'with caps of %j and one kernel that takes 20 µs to 50 ms at random',
      ([caps]) => {
        const misses = run(caps.map((cap) => ({ cap, kernel_us: MIXED }))).map((group, i) =>
          group.miss(fairShares(caps)[i]!),
        );
        expect(Math.max(...misses)).toBeLessThanOrEqual(tolerance([MIXED]));
      },
    );

    test.for([[[30, 60]], [[60, 70]], [[30, 60, 50, 50]], [Array(6).fill(20)]])(
      'keep caps of %j as half of them start and stop',
      ([caps]) => {
        const stay = caps.length / 2;
        for (const kernels of KERNELS) {
          const groups = caps.map((cap, i) => ({
            cap,
            kernel_us: at(kernels, i),
            ...(i >= stay && { start_ms: 3000, stop_ms: 7000 }),
          }));
          const got = run(groups, { seconds: 11 });
          const fairAt = Array.from({ length: 1100 }, (_, step) =>
            fairShares(caps.filter((_, i) => i < stay || (step >= 300 && step < got[i]!.lastStep))),
          );
          const misses = got.map((group, i) =>
            i < stay ? group.miss((step) => fairAt[step]![i]!) : group.miss(fairShares(caps)[i]!, 3, 7),
          );
          expect(Math.max(...misses), JSON.stringify(groups)).toBeLessThanOrEqual(tolerance(kernels));
        }
      },
    );

    test('that each wait for every short kernel get their caps', () => {
      const job = { kernel_us: 20, launch_us: 5, batch: 1 };
      const [low, high] = run([
        { cap: 30, ...job },
        { cap: 40, ...job },
      ]);
      expect(Math.max(low!.miss(30), high!.miss(40))).toBeLessThanOrEqual(2);
    });

    test.for<Group>([
      { kernel_us: 20, streams: 4 },
      { kernel_us: 100, streams: 2, processes: 2 },
      { kernel_us: 20, batch: 1, processes: 4 },
      { kernel_us: 20, batch: 4, processes: 4 },
      { kernel_us: 300, batch: 1, vary_percent: 90 },
      { kernel_us: 1000, names: 50, vary_percent: 90 },
    ])('get equal time beside %o', (job) => {
      for (const kernel_us of [100, 5000]) {
        const misses = run([job, { kernel_us }].map((each) => ({ cap: 90, ...each }))).map((group) => group.miss(50));
        expect(Math.max(...misses), `${kernel_us}`).toBeLessThanOrEqual(2);
      }
    });

    test.for<Group>([
      { kernel_us: 10, launch_us: 5 },
      { kernel_us: 20, processes: 4 },
    ])('one that leaves the card idle between its launches holds it for only half of the time: %o', (job) => {
      const [serial, steady] = run([{ cap: 90, batch: 1, ...job }, { cap: 90 }]);
      expect(steady!.share()).toBeGreaterThan(48);
      expect(serial!.share()).toBeGreaterThan(12); // a 20 µs kernel may take 70 µs, with its switch
    });

    test('a small cap’s processes take no time from a neighbour by switching between themselves', () => {
      const [small, large] = run([{ cap: 10, kernel_us: 20, processes: 2, streams: 4, batch: 4 }, { cap: 85 }]);
      expect(Math.max(small!.miss(10), large!.miss(85))).toBeLessThanOrEqual(2);
    });

    test('nor do they beside a neighbour whose long kernels empty its budget for a moment', () => {
      const small = { cap: 10, kernel_us: 20, processes: 4, streams: 2, batch: 4 };
      const [, large] = run([small, { cap: 70, kernel_us: MIXED, streams: 2 }, { cap: 25 }]);
      expect(large!.miss(64)).toBeLessThanOrEqual(tolerance([MIXED]));
    });

    test('a group of new processes does not leave the card idle while each waits for the last one’s refund', () => {
      const groups = run([{ cap: 5, kernel_us: 500, processes: 4, names: 10 }, ...Array(2).fill({ cap: 60 })]);
      expect(groups.reduce((sum, group) => sum + group.share(0, 2), 0)).toBeGreaterThan(95);
    });

    test.for<Group>([
      { cap: 15, kernel_us: 50_000, processes: 4, names: 50 },
      { cap: 10, kernel_us: MIXED, processes: 3, streams: 2, names: 200 },
    ])('processes that start long new kernels together run up no debt: %o', (job) => {
      const [group] = run([job, { cap: 40, kernel_us: 200 }]);
      expect(group!.miss(job.cap!)).toBeLessThanOrEqual(tolerance([50_000]));
    });

    test('processes whose hosts are slow still fill each other’s gaps', () => {
      const [slow] = run([{ cap: 45, kernel_us: 3, launch_us: 5, processes: 3 }, { cap: 90 }]);
      expect(slow!.share()).toBeGreaterThan(33); // one alone fills 60% of its turn
    });

    test.for<Group>([
      { kernel_us: 200, batch: 20, pause_us: 2000, streams: 4 },
      { kernel_us: 200, batch: 20, pause_us: 5000, processes: 2 },
      { kernel_us: 3000, batch: 4, pause_us: 2000, processes: 2 },
      { kernel_us: 10_000, batch: 1, pause_us: 20_000, processes: 4 },
    ])('overlapping work out of turn is charged once: %o', (job) => {
      const [bursty] = run([{ cap: 15, ...job }, { cap: 50 }]);
      expect(bursty!.miss(15)).toBeLessThanOrEqual(job.streams ? 3 : 2); // its turns show less overlap than it has
    });

    test.for([5000, 1_500_000])(
      'an uncapped job builds no long queue in a capped one’s pauses of %i µs',
      (pause_us) => {
        const pausing = { cap: 30, kernel_us: 10_000, batch: 30, pause_us };
        const [, uncapped] = run([pausing, { kernel_us: 3000, launch_us: 5, start_ms: 600 }]);
        expect(uncapped!.mostQueuedMs).toBeLessThanOrEqual(pause_us < 1e6 ? 60 : 210);
      },
    );

    test('a newcomer with hundreds of short kernels has its share at once, beside long ones', () => {
      const newcomer = { cap: 90, kernel_us: 20, names: 200, processes: 2, start_ms: 1000 };
      expect(run([{ cap: 90, kernel_us: 50_000 }, newcomer])[1]!.miss(50)).toBeLessThanOrEqual(tolerance([50_000]));
    });

    test.for<Group[][]>([
      [
        [
          { cap: 90, kernel_us: 20, vary_percent: 20, batch: 4 },
          { cap: 5, kernel_us: 20, processes: 4 },
          { cap: 60, kernel_us: 50, vary_percent: 20 },
          { cap: 60, kernel_us: 20, processes: 2, streams: 4 },
        ],
      ],
      [
        [
          { cap: 90, kernel_us: 20, names: 200, batch: 50 },
          { cap: 15, kernel_us: 50, processes: 2, streams: 2, batch: 50 },
        ],
      ],
    ])('jobs that wait for the card, or for a sibling, are not taken to be pausing: %j', ([groups]) => {
      const due = fairShares(groups!.map((group) => group.cap!));
      expect(Math.max(...run(groups!).map((group, i) => group.miss(due[i]!)))).toBeLessThanOrEqual(2);
    });

    test('hold nested caps at every level', () => {
      const inside = { parent_cap: 50 };
      const got = run([
        { ...inside, cap: 10 },
        { ...inside, cap: 60, kernel_us: 5000 },
        { ...inside, kernel_us: 20 },
        { cap: 40 },
      ]);
      const inAll = got.slice(0, 3).reduce((sum, group) => sum + group.share(), 0);
      expect(Math.max(got[0]!.miss(10), got[3]!.miss(40), Math.abs(inAll - 50))).toBeLessThanOrEqual(2);
      expect(Math.max(got[1]!.miss(20), got[2]!.miss(20))).toBeLessThanOrEqual(2);
    });

    test('beside a program outside the shim, a group may get less than its cap, and never more', () => {
      const [group] = run([{ cap: 30 }, { shim: 0 }]);
      expect(group!.share()).toBeGreaterThan(5);
      expect(group!.miss(0)).toBeLessThanOrEqual(30);
    });

    test.for([1501, 1513, 1526, 1539])('one that stops at %i ms holds the other up for at most 100 ms', (freeze_ms) => {
      const [[beside], [usual]] = [{ freeze_ms }, {}].map((fate) => run([{ cap: 90 }, { cap: 90, ...fate }]));
      expect(beside!.longestHoldMs).toBeLessThanOrEqual(usual!.longestHoldMs + 100);
      expect(beside!.miss(90, 2)).toBeLessThanOrEqual(2);
    });

    test.for<Group[][]>([[[{ lie: 1 }]], [[{ lie: 2 }]], [[{ lie: 3 }]], [[{ lie: 1, pose: 1 }, { lie: 3 }]]])(
      'lies such as %j hold a group up for half a second, and raise no cap',
      ([liars]) => {
        const [group] = run([{ cap: 30 }, ...liars!.map((liar) => ({ ...liar, start_ms: 1000 }))]);
        expect(group!.longestHoldMs).toBeLessThan(520);
        expect(group!.share()).toBeGreaterThan(24);
        expect(group!.miss(0)).toBeLessThanOrEqual(32);
      },
    );

    test('a false sibling that says it is at work holds no process for more than a second', () => {
      const [group] = run([{ cap: 50, processes: 2 }, { cap: 30 }, { lie: 2, pose: 1, start_ms: 100 }], {
        seconds: 12,
      });
      expect(group!.longestHoldMs).toBeLessThan(1100);
    });

    test('under a small cap, each of many processes soon has a turn', () => {
      const [group] = run([{ cap: 5, kernel_us: 100, processes: 8, batch: 1, pause_us: 100 }, { cap: 50 }]);
      expect(group!.longestHoldMs).toBeLessThan(700);
    });

    test('processes that go side by side do not keep a light job from passing', () => {
      const pair = { kernel_us: 10_000, processes: 2, batch: 1, pause_us: 100, start_ms: 700 };
      const light = { kernel_us: 100, batch: 10, pause_us: 5000 };
      const [, sliced] = run([pair, light].map((job) => ({ ...job, shim: 0 })));
      expect(run([pair, { cap: 30, ...light }])[1]!.share()).toBeGreaterThan(0.85 * sliced!.share());
    });

    test('a group that would time its kernels alone does not wait for a liar to stop', () => {
      const [group] = run([{ cap: 30 }, { lie: 2, has_percent: 50, start_ms: 1 }]);
      expect(group!.longestHoldMs).toBeLessThan(520);
    });

    test('a false sibling can’t hold an uncapped group for long, though a false rival’s time keeps rising', () => {
      const liar = { lie: 1, priority: -1, start_ms: 1000 };
      const higher = { lie: 2, start_ms: 1000, stop_ms: 1500 }; // only a process that has been held heeds its siblings
      const [group] = run([{ priority: -1 }, { ...liar, pose: 1 }, { ...liar, has_percent: 100 }, higher]);
      expect(group!.share(2)).toBeGreaterThan(80);
    });

    test.for([2 ** 62 - 2 ** 27, 9e18])('a claim to have had %i ns does no harm once it has gone', (had_ns) => {
      const late = { start_ms: 1000 };
      const liar = { lie: 1, had_ns, start_ms: 1, stop_ms: 2000 };
      const [first, second] = run([{ cap: 30, ...late }, { cap: 60, ...late }, liar], { seconds: 10 });
      expect(Math.max(first!.miss(30, 6), second!.miss(60, 6))).toBeLessThanOrEqual(2);
    });

    test.for<Group>([{}, { kernel_us: 20, long_every: 100 }, { kernel_us: 20, change_ms: 500, new_kernel_us: 5000 }])(
      'false claims of work out of turn take at most three quarters off a group’s charges: %o',
      (job) => {
        const [group] = run([{ cap: 10, ...job }, ...Array(3).fill({ lie: 3, has_percent: 100, start_ms: 1 })]);
        expect(group!.miss(0)).toBeLessThanOrEqual(4 * (10 + 2));
      },
    );

    test.for<Group>([
      { kernel_us: 3000, vary_percent: 90, batch: 1, pause_us: 2000 },
      { lie: 3, guesses: 1 },
    ])('a steady kernel that turns longer is charged for that, beside a job that guesses: %o', (job) => {
      const growing = { cap: 10, change_ms: 3000, new_kernel_us: 5000 };
      const [group] = run([growing, { ...job, start_ms: 600 }], { seconds: 10 });
      expect(group!.miss(10, 5)).toBeLessThanOrEqual(2);
    });
  });

  describe('turns harm nobody', () => {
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
      const [[capped], [free]] = [{ cap: 30 }, { shim: 0 }].map((how) => run([{ ...how, ...job }], { seconds: 10 }));
      expect(capped!.share(0)).toBeLessThan(32);
      expect(capped!.launches).toBeGreaterThan((free!.launches * 0.3) / 3);
    });

    test.for<Group>([{ processes: 16 }, { processes: 4, streams: 4 }])(
      'many such ranks keep their cap: %o',
      (shape) => {
        const job = { cap: 30, kernel_us: 300, meet_us: 50, launch_us: 50, ...shape };
        expect(run([job], { seconds: 10 })[0]!.share(0)).toBeLessThan(32);
      },
    );
  });

  describe('priority', () => {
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
          const times = high!.requestUs.toSorted((a, b) => a - b);
          expect(times[Math.floor(0.99 * times.length)]).toBeLessThanOrEqual(1.04 * 20_005);
          expect(high!.share() + filler!.share()).toBeGreaterThanOrEqual(95);
        },
      );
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
      const requests = { batch: 20, pause_us: 80_000 };
      const [, first, second] = run([requests, { ...low, cap: 20 }, { ...low, cap: 45 }]);
      expect(Math.max(first!.miss(20), second!.miss(45))).toBeLessThanOrEqual(2);
    });
  });

  describe('HAMi’s meaning', () => {
    const shared = { cap: 20, strict: 0, kernel_us: 5000 };

    test.for([
      { neighbour: { batch: 20 }, nvml: 'none', by: 'its notice' },
      { neighbour: { shim: 0, batch: 20 }, nvml: 'nvml', by: 'NVML' },
    ])('a group has all of an idle card, and falls back while $by shows a busy neighbour', ({ neighbour, nvml }) => {
      const [group] = run([shared, { ...neighbour, start_ms: 3000, stop_ms: 8000 }], { seconds: 12, nvml });
      expect(group!.share(1, 3)).toBeGreaterThan(97);
      expect(group!.miss(0, 4, 8)).toBeLessThanOrEqual(22);
      expect(group!.share(4, 8)).toBeGreaterThan(nvml === 'none' ? 18 : 3);
      expect(group!.share(10, 12)).toBeGreaterThan(97);
    });
  });

  describe('changes and surprises', () => {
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
});
