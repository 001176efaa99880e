// Shares beside other groups: capped, uncapped, stopped and lying ones.
import { describe, expect, test } from 'vitest';
import { CARDS, fairShares, type Group, MIXED, runsOn, tolerance } from './model';

const at = <T>(list: T[], i: number) => list[i % list.length]!;

describe.for(CARDS)('groups side by side, on an %s card', (card) => {
  const run = runsOn(card);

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

  test.for(CAPS.map((caps) => [caps]))('get equal time up to caps of %j, however many processes each has', ([caps]) => {
    for (const kernels of KERNELS) {
      for (const processes of [[1], [1, 4]]) {
        const groups = caps.map((cap, i) => ({ cap, kernel_us: at(kernels, i), processes: at(processes, i) }));
        const misses = run(groups).map((group, i) => group.miss(fairShares(caps)[i]!));
        expect(Math.max(...misses), JSON.stringify(groups)).toBeLessThanOrEqual(tolerance(kernels));
      }
    }
  });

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

  test.for([5000, 1_500_000])('an uncapped job builds no long queue in a capped one’s pauses of %i µs', (pause_us) => {
    const pausing = { cap: 30, kernel_us: 10_000, batch: 30, pause_us };
    const [, uncapped] = run([pausing, { kernel_us: 3000, launch_us: 5, start_ms: 600 }]);
    expect(uncapped!.mostQueuedMs).toBeLessThanOrEqual(pause_us < 1e6 ? 60 : 210);
  });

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

  test.for([1, 2, 3, 4])('processes with long kernels on several streams are not taken for ranks (seed %i)', (seed) => {
    const job = {
      cap: 20,
      kernel_us: 70_000,
      vary_percent: 90,
      batch: 4,
      processes: 4,
      streams: 4,
      names: seed % 2 ? 10 : 100,
    };
    const neighbours = [
      { cap: 90, kernel_us: 10_000 },
      { cap: 90, kernel_us: 20, vary_percent: 50 },
    ];
    expect(run([job, ...neighbours], { seed })[0]!.miss(0)).toBeLessThanOrEqual(20 + tolerance([133_000]));
  });

  test.for([1, 2, 3, 4])('long kernels that have yet to be timed are not let through together, by seed %i', (seed) => {
    const job = { cap: 10, kernel_us: 50_000, batch: 50, processes: 2, names: 200 };
    const [group] = run([job, { cap: 90, kernel_us: MIXED }, { cap: 60, kernel_us: 100 }], { seed });
    expect(group!.miss(10)).toBeLessThanOrEqual(tolerance([50_000]));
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
});
