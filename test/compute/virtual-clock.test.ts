// The pacing controller, as the shim compiles it, against a modelled card on a virtual clock.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';

const MIXED = 0;
const folder = mkdtempSync(join(tmpdir(), 'vgpu-clock-'));
const program = join(folder, 'virtual-card');

beforeAll(() => {
  const shim = join(packageRoot, 'cuda-shim', 'src');
  const sources = ['pacer', 'timings', 'compute_limits', 'utilisation'].map((name) =>
    join(shim, 'pacing', `${name}.c`),
  );
  const flags = ['-O2', '-D_GNU_SOURCE', '-I', shim, '-o', program];
  execFileSync('cc', [
    ...flags,
    join(__dirname, 'virtual-card.c'),
    join(shim, 'base/lock.c'),
    join(shim, 'hooks/cuda/timer.c'),
    ...sources,
  ]);
});
afterAll(() => rmSync(folder, { recursive: true }));

interface Group {
  limit: number;
  strict?: boolean;
  processes?: number;
  streams?: number;
  /** Negative: it first waits for the kernels of the group's other streams and processes. */
  kernelUs?: number;
  /** Launches between waits for the card; zero is never. */
  batch?: number;
  periodUs?: number;
  startMs?: number;
  /** How many distinct kernels the launches go round. */
  names?: number;
  /** One launch in this many takes 50 ms. */
  longEvery?: number;
}

function run(groups: Group[], { seconds = 8, nvml = 'fresh', seed = 1 } = {}) {
  const words = groups.map((group) => {
    const { limit, strict = true, processes = 1, streams = 1, kernelUs = 1000, batch = 0 } = group;
    const { periodUs = 0, startMs = 0, names = 1, longEvery = 0 } = group;
    return [limit, Number(strict), processes, streams, kernelUs, batch, periodUs, startMs, names, longEvery].join();
  });
  const output = execFileSync(program, [`${seconds}`, nvml, `${seed}`, ...words], { encoding: 'utf8' });
  return output
    .trim()
    .split('\n')
    .map((line) => {
      const [launches, timed, ...busyUs] = line.split(' ').map(Number);
      const share = (from: number, to: number) =>
        (busyUs[Math.round(to * 100)]! - busyUs[Math.round(from * 100)]!) / (to - from) / 1e4;
      const windows = Array.from({ length: (seconds - 4) * 100 }, (_, i) => share(1 + i / 100, 4 + i / 100));
      return { launches: launches!, timed: timed!, share, windows };
    });
}

const worstMiss = (windows: number[], limit: number) => Math.max(...windows.map((share) => Math.abs(share - limit)));

const SHAPES = [
  { processes: 1, streams: 1, batch: 0 },
  { processes: 1, streams: 1, batch: 1 },
  { processes: 1, streams: 4, batch: 0 },
  { processes: 2, streams: 1, batch: 4 },
  { processes: 8, streams: 1, batch: 0 },
  { processes: 8, streams: 2, batch: 8 },
];

describe.for([20, 1000, 50_000, MIXED])('kernels of %i µs (0 is mixed)', (kernelUs) => {
  test.for(SHAPES)('$processes processes, $streams streams, batches of $batch: within 3 points', (shape) => {
    for (const limit of [10, 30, 50, 70, 90]) {
      for (const seed of kernelUs === MIXED ? [1, 2, 3] : [1]) {
        const [group] = run([{ limit, kernelUs, ...shape }], { seed });
        expect(worstMiss(group!.windows, limit), `limit ${limit}, seed ${seed}`).toBeLessThanOrEqual(3);
      }
    }
  });

  test('a group alone needs no NVML', () => {
    const [group] = run([{ limit: 40, kernelUs, processes: 4 }], { nvml: 'none' });
    expect(worstMiss(group!.windows, 40)).toBeLessThanOrEqual(3);
  });
});

describe.for(['fresh', 'held'])('with NVML figures that are %s', (nvml) => {
  test.for([
    [20, 20],
    [1000, 1000],
    [50_000, 50_000],
    [MIXED, MIXED],
    [50_000, 20],
    [20, 50_000],
  ])('groups at 30 and 60% with kernels of %i and %i µs each get their share', ([first, second]) => {
    const groups = [
      { limit: 30, kernelUs: first },
      { limit: 60, kernelUs: second },
    ];
    const [low, high] = run(groups, { nvml });
    expect(worstMiss(low!.windows, 30)).toBeLessThanOrEqual(3);
    expect(worstMiss(high!.windows, 60)).toBeLessThanOrEqual(3);
  });
});

test('without NVML, a group beside a busy neighbour errs below its share', () => {
  const [group] = run([{ limit: 30 }, { limit: 100 }], { nvml: 'none' });
  expect(Math.max(...group!.windows)).toBeLessThanOrEqual(30);
  expect(Math.min(...group!.windows)).toBeGreaterThan(10);
});

test.for([
  { kernelUs: 20, batch: 1, periodUs: 50 },
  { kernelUs: 20, batch: 100, periodUs: 5000 },
  { kernelUs: 10_000, batch: 4, periodUs: 100_000 },
  { kernelUs: 50_000, batch: 1, periodUs: 120_000 },
  { kernelUs: 1000, batch: 100, periodUs: 250_000 },
  { kernelUs: 10_000, batch: 4, periodUs: 25_000, streams: 4 },
  { kernelUs: 1000, batch: 10, periodUs: 100_000, processes: 4 },
  { kernelUs: 20, batch: 2000, periodUs: 100_000, names: 2000 },
])('$batch kernels of $kernelUs µs every $periodUs µs need under half the card, and lose under 2%', (job) => {
  const [limited] = run([{ limit: 50, ...job }]);
  const [free] = run([{ limit: 100, ...job }]);
  expect(free!.share(1, 8)).toBeLessThan(50);
  expect(limited!.launches).toBeGreaterThan(0.98 * free!.launches);
});

describe('hundreds of distinct kernels', () => {
  test.for([{ names: 500 }, { names: 1000, longEvery: 1000 }])('%o land within 3 points', (job) => {
    for (const limit of [10, 50, 90])
      expect(worstMiss(run([{ limit, kernelUs: 20, ...job }])[0]!.windows, limit), `${limit}`).toBeLessThanOrEqual(3);
  });

  test('are all remembered, so that most launches go untimed', () => {
    const [group] = run([{ limit: 90, kernelUs: 20, names: 500 }], { seconds: 20 });
    expect(group!.timed / group!.launches).toBeLessThan(0.15);
  });
});

test.for([
  { longEvery: 200, batch: 0, points: 3 },
  { longEvery: 1000, batch: 0, points: 3 },
  { longEvery: 1000, batch: 1, points: 3 },
  { longEvery: 5000, batch: 0, points: 6 },
])('one long launch in $longEvery of a short kernel, in batches of $batch: within $points', ({ points, ...job }) => {
  for (const limit of [10, 50, 90]) {
    const [group] = run([{ limit, kernelUs: 20, ...job }]);
    expect(worstMiss(group!.windows, limit), `${limit}`).toBeLessThanOrEqual(points);
  }
});

test('processes that NVML shows under unknown PIDs are not refunded as neighbours', () => {
  const [group] = run([{ limit: 30, processes: 4 }], { nvml: 'partial' });
  expect(worstMiss(group!.windows, 30)).toBeLessThanOrEqual(3);
});

describe.for([20, 1000, 50_000, MIXED])('where NVML names one process in each period (%i µs)', (kernelUs) => {
  test('a group alone lands within 3 points', () => {
    const [group] = run([{ limit: 30, kernelUs, processes: 4 }], { nvml: 'one' });
    expect(worstMiss(group!.windows, 30)).toBeLessThanOrEqual(3);
  });

  test('groups at 30 and 60% are never 12 points over, and within 10 in the long run', () => {
    const limits = [30, 60];
    const groups = limits.map((limit) => ({ limit, kernelUs }));
    run(groups, { nvml: 'one', seconds: 29 }).forEach((group, i) => {
      expect(Math.max(...group.windows)).toBeLessThan(limits[i]! + 12);
      expect(Math.abs(group.share(1, 29) - limits[i]!)).toBeLessThan(10);
    });
  });
});

test('a group alone lands within 3 points where NVML has one figure a second', () => {
  const [group] = run([{ limit: 30, kernelUs: MIXED }], { nvml: 'slow' });
  expect(worstMiss(group!.windows, 30)).toBeLessThanOrEqual(3);
});

describe("HAMi's meaning", () => {
  const shared = { limit: 20, strict: false, kernelUs: 5000 };

  test('a group has all of an idle card, and falls back within 2 s of a neighbour getting busy', () => {
    const [group] = run([shared, { limit: 100, startMs: 3000 }]);
    expect(group!.share(1, 3)).toBeGreaterThan(97);
    expect(Math.abs(group!.share(5, 8) - 20)).toBeLessThanOrEqual(3);
  });

  test('it is capped where NVML cannot say who is busy', () => {
    expect(worstMiss(run([shared], { nvml: 'none' })[0]!.windows, 20)).toBeLessThanOrEqual(3);
  });
});

test.for([
  { streams: 2, batch: 2 },
  { processes: 2, batch: 1 },
])('kernels that wait for each other ($streams streams, $processes processes) go on within the share', (shape) => {
  for (const limit of [10, 50]) {
    const [group] = run([{ limit, kernelUs: -100, ...shape }]);
    const [free] = run([{ limit: 100, kernelUs: -100, ...shape }]);
    expect(group!.share(1, 8)).toBeLessThan(limit + 3);
    expect(group!.launches).toBeGreaterThan((free!.launches * limit) / 100 / 5);
  }
});
