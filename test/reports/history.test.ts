// Runs of any length, written through the shim's own functions with made-up times.
import { execFileSync } from 'node:child_process';
import { closeSync, mkdtempSync, openSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { addon } from '../../lib/core/addon';
import { packageRoot } from '../../lib/core/paths';
import { joinHistories } from '../../lib/quota/launch/history';
import { MiB } from '../support';

const [SECOND, HOUR, YEAR] = [1000, 3_600_000, 365 * 86_400_000];
const START = 1_800_000_000_000;
const folder = mkdtempSync(join(tmpdir(), 'vgpu-history-'));
const program = join(folder, 'write-history');

beforeAll(() => {
  const shim = join(packageRoot, 'cuda-shim', 'src');
  const sources = [
    'ledger/history.c',
    'ledger/record.c',
    'ledger/liveness.c',
    'settings/folders.c',
    'ledger/file.h',
    'ledger/file.c',
    'settings/uuid.h',
    'settings/uuid.c',
  ];
  const flags = ['-D_GNU_SOURCE', '-ffunction-sections', '-Wl,--gc-sections', '-I', shim, '-o', program];
  execFileSync('cc', [...flags, join(__dirname, 'write-history.c'), ...sources.map((file) => join(shim, file))]);
});
afterAll(() => rmSync(folder, { recursive: true }));

interface Sample {
  from: number;
  to: number;
  mib: number;
  limit?: number;
  refusals?: number;
  card?: number;
}

let written = 0;

function record(samples: Sample[]) {
  const ledger = join(folder, `${written++}.ledger`);
  const lines = samples.map(({ card = 0, from, to, mib, limit = 1000, refusals = 0 }) =>
    [card, START + from, START + to, mib, limit, refusals].join(' '),
  );
  execFileSync(program, [ledger], { input: lines.join('\n') });
  const descriptor = openSync(`${ledger}.record`, 'r');
  const { histories } = addon().readRun(-1, descriptor);
  closeSync(descriptor);
  return { histories, diskBytes: statSync(`${ledger}.record`).blocks * 512 };
}

/** Evenly from the start, as one process's ticks are. */
function ticks(count: number, period: number, figures: (position: number) => Omit<Sample, 'from' | 'to'>): Sample[] {
  return Array.from({ length: count }, (_, i) => ({ from: i * period, to: (i + 1) * period, ...figures(i) }));
}

test.for([
  ['a minute', 60 * SECOND],
  ['just over the time of the finest steps', 128.5 * SECOND],
  ['five hours', 5 * HOUR],
  ['a year', YEAR],
  ['ten years', 10 * YEAR],
] as const)('a run of %s keeps its spike, its refusals and its time past the limit', ([, length]) => {
  const count = Math.min(length / 500, 4000);
  const [period, spike] = [length / count, Math.floor(count / 3)];
  const samples = ticks(count, period, (i) => ({ mib: i === spike ? 1500 : 100 + (i % 700), refusals: i % 2 }));
  const { histories, diskBytes } = record(samples);
  expect(diskBytes).toBeLessThan(160 * 1024);
  expect(histories).toMatchObject([{ pastLimitMs: period }]);

  const history = joinHistories(histories, START, length);
  expect(history.length).toBeGreaterThanOrEqual(100);
  expect(history.length).toBeLessThanOrEqual(256);
  expect(history.at(-1)!.toMs).toBe(length);
  expect(history.reduce((sum, { refusals }) => sum + refusals, 0)).toBe(Math.floor(count / 2));
  const past = history.filter(({ wasPastLimit }) => wasPastLimit);
  expect(past).toEqual(history.filter(({ usedBytes }) => usedBytes === 1500 * MiB));
  expect(past[0]!.fromMs).toBeGreaterThan(spike * period - length / 100);
  expect(past.at(-1)!.toMs).toBeLessThan((spike + 1) * period + length / 100);
});

test('a run that outlasts the history, or whose clock is set back, loses no peak', () => {
  for (const to of [100 * YEAR, -HOUR]) {
    const { histories } = record([...ticks(4, 500, () => ({ mib: 100 })), { from: 2000, to, mib: 900, refusals: 1 }]);
    const history = joinHistories(histories, START, Math.max(to, 0));
    expect(history.filter(({ refusals }) => refusals > 0)).toMatchObject([{ usedBytes: 900 * MiB }]);
    expect(history.every(({ fromMs, toMs }) => fromMs >= 0 && toMs >= fromMs)).toBe(true);
  }
});

test('time past the limit counts once, however many processes see it, and for each card apart', () => {
  const samples = [0, 100, 350].flatMap((offset) =>
    ticks(20, 500, () => ({ mib: 2000 })).map((each) => ({ ...each, from: each.from + offset, to: each.to + offset })),
  );
  // Processes that end before their first tick.
  const brief = ticks(50, 200, () => ({ mib: 2000, card: 1 })).map((each) => ({ ...each, from: each.to }));
  const { histories } = record([...samples.sort((a, b) => a.to - b.to), ...brief, { from: 0, to: 9, mib: 1, card: 2 }]);
  expect(histories.map(({ pastLimitMs }) => pastLimitMs)).toEqual([10_350, 9800, 0]);
});

test('steady use is one stretch, and a time with no process is left out', () => {
  const later = ticks(20, 500, () => ({ mib: 300 })).map((each) => ({
    ...each,
    from: each.from + 30_000,
    to: each.to + 30_000,
  }));
  const first = { from: 0, to: 0, mib: 300 };
  const { histories } = record([
    first,
    ...ticks(20, 500, () => ({ mib: 300 })),
    { ...first, from: 30_000, to: 30_000 },
    ...later,
  ]);
  expect(joinHistories(histories, START - 1000, 41_000)).toMatchObject([
    { fromMs: 1000, toMs: 11_000, kindBytes: { linear: 300 * MiB }, limitBytes: 1000 * MiB },
    { fromMs: 31_000, toMs: 41_000 },
  ]);
});

test('the histories of any number of records join into one that is bounded, in order, and misses nothing', () => {
  const part = fc.record({
    period: fc.constantFrom(500, 7000, HOUR),
    mibs: fc.array(fc.nat(2000), { minLength: 1, maxLength: 400, size: 'max' }),
  });
  const property = fc.property(fc.array(part, { minLength: 1, maxLength: 5 }), (parts) => {
    let end = 0;
    const histories = parts.flatMap(({ period, mibs }) => {
      const samples = ticks(mibs.length, period, (i) => ({ mib: mibs[i]!, refusals: 1 }));
      const shifted = samples.map((each) => ({ ...each, from: each.from + end, to: each.to + end }));
      end += mibs.length * period;
      return record(shifted).histories;
    });
    const [history, all] = [joinHistories(histories, START, end), parts.flatMap(({ mibs }) => mibs)];
    expect(history.length).toBeLessThanOrEqual(256);
    const times = history.flatMap(({ fromMs, toMs }) => [fromMs, toMs]);
    expect(times).toEqual(times.toSorted((a, b) => a - b));
    expect(Math.max(...history.map(({ usedBytes }) => usedBytes))).toBe(Math.max(...all) * MiB);
    expect(history.reduce((sum, { refusals }) => sum + refusals, 0)).toBe(all.length);
  });
  fc.assert(property, { numRuns: 20 });
});
