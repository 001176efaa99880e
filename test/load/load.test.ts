// The workload that judges compute shares, with no shim: it must put on the card what it was asked to.
import { expect, test } from 'vitest';
import { Load } from '../../lib/diagnostics/bench/load';
import { rate, totalAt, windowStarts } from '../../lib/diagnostics/bench/load/windows';
import { withSandbox } from '../../lib/harness';
import { someWindow } from '../support';
import { RunningLoad } from './support';

const samples = [
  [0, 0],
  [1, 10],
  [3, 50],
];

test('totals are read between samples, and stand still outside them', () => {
  expect([-1, 0, 0.5, 2, 3, 9].map((at) => totalAt(samples, at))).toEqual([0, 0, 5, 30, 50, 50]);
  expect(rate([samples, samples, []], 1, 3)).toBe(40);
});

test('windows cover the whole stretch, and none is cut short', () => {
  expect(windowStarts(1, 4.3, 3)).toEqual([1, 1.1, 1.2, 1.3]);
  expect(windowStarts(1, 3.9, 3)).toEqual([]);
});

const CALLS = {
  plain: 'cuLaunchKernel',
  extended: 'cuLaunchKernelEx',
  cooperative: 'cuLaunchCooperativeKernel',
  graph: 'cuGraphLaunch',
};

test.concurrent.for(Object.keys(CALLS).flatMap((call) => [false, true].map((perThread) => [call, perThread])))(
  '%s launches fill the card (per-thread form: %s)',
  async ([call, perThread], t) => {
    const load = await RunningLoad.start(t, [{ library: null, call, perThread, streams: 2, kernelsUs: [20, 50_000] }]);
    const sim = load.sandbox.machine;
    sim.fault({ call: CALLS[call] + (perThread ? '_ptsz' : ''), action: 'count', times: 0 });
    await someWindow(
      () => load.shares(1),
      ([share]) => Math.abs(share - 100) < 0.5 && sim.truth().faults[0].seen > 0,
    );
  },
);

/** The benchmark's figures for a new load. */
const measure = (seconds, groups) =>
  withSandbox({ simulate: true }, async (sandbox) => (await Load.start(sandbox, groups)).runUntil(seconds));

test.concurrent("a group's share is the sum of its processes'", async () => {
  const group = { library: null, kernelsUs: [50_000] };
  await someWindow(
    () => measure(4.5, [group, { ...group, processes: 3 }]),
    ([one, three]) => {
      expect(one.windows).toHaveLength(6);
      return Math.abs(one.windows.at(-1) - 25) < 0.5 && Math.abs(three.windows.at(-1) - 75) < 0.5;
    },
  );
});

test.concurrent('a job with a duty cycle needs no more than that, and its launches are counted', async () => {
  const groups = [{ library: null, kernelsUs: [10_000], dutyPercent: 25 }];
  await someWindow(
    () => measure(4, groups),
    ([{ share, launchesPerSecond }]) => {
      expect(share).toBeLessThan(27);
      return share > 5 && Math.abs(launchesPerSecond - share) < 3;
    },
  );
});

test.concurrent('a timed burst takes at least as long as its kernels', async () => {
  const groups = [{ library: null, kernelsUs: [5000], burst: 4, dutyPercent: 50, timed: true }];
  const [{ burstsNs }] = await someWindow(
    () => measure(3, groups),
    ([result]) => result.burstsNs.length > 0,
  );
  expect(Math.min(...burstsNs)).toBeGreaterThanOrEqual(20e6);
});

test('a workload that fails is an error, not a share of zero', async () => {
  await expect(measure(5, [{ library: null, streams: 65 }])).rejects.toThrow(/at most 64/);
});
