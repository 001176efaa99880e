// Random jobs on the virtual clock, for shapes that nobody has tuned the pacing to. A long run finds a few cases outside
// these bounds: see "Accuracy" in docs/pacing.md.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CARDS, fairShares, type Group, MIXED, run, tolerance } from './model';

const seed = Number(process.env.VGPU_TEST_SEED ?? 1);
const numRuns = Number(process.env.VGPU_TEST_SEEDS ?? 20);

const oneOf = (...values: number[]) => fc.constantFrom(...values);
const shape = {
  vary_percent: oneOf(0, 0, 0, 10, 50, 90),
  processes: oneOf(1, 1, 1, 2, 4),
  streams: oneOf(1, 1, 1, 2, 4),
  names: oneOf(1, 1, 1, 10, 200),
};
const busy = fc
  .record({
    cap: oneOf(5, 10, 20, 30, 40, 60, 90),
    kernel_us: oneOf(20, 100, 500, 3000, 10_000, 50_000, MIXED),
    batch: oneOf(0, 0, 4, 50),
    ...shape,
  })
  .map((job): Group => (job.kernel_us === MIXED ? { ...job, vary_percent: 0 } : job));
const bursty = fc.record({
  kernel_us: oneOf(3, 10, 100, 1000),
  batch: oneOf(1, 10, 100),
  pause_us: oneOf(0, 200, 2000, 10_000, 50_000),
  vary_percent: shape.vary_percent,
  names: shape.names,
});

const toleranceOf = (jobs: Group[]) => tolerance(jobs.map((job) => job.kernel_us! * (1 + job.vary_percent! / 100)));
const sample = <T>(cases: fc.Arbitrary<T>) =>
  fc.sample(fc.tuple(fc.constantFrom(...CARDS), cases), { seed, numRuns, unbiased: true });

const LEAST_BUSY = 97; // of a card that is wanted all of the time, since each change of turn leaves it idle for a moment

test.for(sample(fc.array(busy, { minLength: 2, maxLength: 8 })))('mix %#: each group gets its part', ([card, jobs]) => {
  const groups = run(jobs, { card });
  const caps = jobs.map((job) => job.cap!);
  const used = groups.reduce((sum, group) => sum + group.held, 0);
  const due = fairShares(caps, Math.max(used, LEAST_BUSY));
  const misses = groups.map((group, i) => group.miss(due[i]!));
  expect(Math.max(...misses), JSON.stringify([card, jobs])).toBeLessThanOrEqual(toleranceOf(jobs));
});

test.for(sample(fc.tuple(busy, bursty)))('pair %#: a cap holds, and harms a bursty job little', ([card, pair]) => {
  const cap = Math.min(pair[0].cap!, 40);
  const jobs = [
    { ...pair[0], cap },
    { ...pair[1], launch_us: 5, start_ms: 600 },
  ];
  const [capped, uncapped] = run(jobs, { card });
  const [, sliced] = run(
    jobs.map((job) => ({ ...job, cap: 0, shim: 0 })),
    { card },
  );
  const what = JSON.stringify([card, jobs]);
  // By launches, since the time of a hundred kernels that vary differs by 5% from one draw to the next.
  const kept = Math.max(uncapped!.launches / sliced!.launches, uncapped!.share() / (100 - cap));
  // The capped job pays for the switches to a job that passes, unless its kernels are steady.
  expect.soft(capped!.miss(cap), `cap ${what}`).toBeLessThanOrEqual(toleranceOf(jobs) + 1);
  expect.soft(kept, `harm ${what}`).toBeGreaterThan(0.95);
});

const ranks = fc.record({
  kernel_us: oneOf(300, 2000, 10_000, 20_000, 50_000),
  meet_us: oneOf(100, 1000, 5000, 20_000, 50_000),
  batch: oneOf(0, 1, 1, 4),
  vary_percent: oneOf(0, 0, 10, 50),
  extra_every: oneOf(0, 0, 0, 1, 10, 100),
});
const twoCaps = fc.constantFrom([40, 40], [30, 60], [70, 70], [40, 0], [20, 50]);

test.for(sample(fc.tuple(twoCaps, ranks, ranks)))(
  'ranks %#: two jobs keep their pace on two cards',
  ([card, [caps, ...shapes]]) => {
    const jobs = shapes.map((each, i) => ({ ...each, cap: caps[i]!, processes: 2, cards: 2, launch_us: 5 }));
    const slowdowns = run(jobs, { card, seconds: 29 }).map((group, i) => {
      // One that never waited would count the launches that it had only queued.
      const [free] = run([{ ...jobs[i], batch: jobs[i]!.batch || 4, shim: 0 }], { seconds: 29 });
      return (free!.launches * fairShares([...caps])[i]!) / 100 / group.launches;
    });
    expect(Math.max(...slowdowns), `ranks ${JSON.stringify([card, jobs])}`).toBeLessThan(1.2);
  },
);
