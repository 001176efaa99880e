// The workload that judges compute shares, with no shim: it must put on the card what it was asked to.
import { expect, test } from 'vitest';
import { rate, totalAt, windowStarts } from '../../lib/diagnostics/bench/load/windows';
import { runLoad } from './support';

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

// The queue holds many seconds of work, so the card stays full however slow this machine is.
test.concurrent.each(
  Object.keys(CALLS).flatMap((call) => [
    [call, false],
    [call, true],
  ]),
)('%s launches fill the card (per-thread form: %s)', async (call, perThread) => {
  let seen = 0;
  const [result] = await runLoad({
    simulate: true,
    seconds: 3,
    groups: [{ library: null, call, perThread, streams: 2, kernelsUs: [20, 50_000] }],
    during: async ({ sandbox, at }) => {
      sandbox.machine.fault({ call: CALLS[call] + (perThread ? '_ptsz' : ''), action: 'count', times: 0 });
      await at(3);
      seen = sandbox.machine.truth().faults[0].seen;
    },
  });
  expect(result.shareBetween(2, 3)).toBeCloseTo(100, 0);
  expect(seen).toBeGreaterThan(0);
});

test.concurrent("a group's share is the sum of its processes'", async () => {
  const group = { library: null, kernelsUs: [50_000] };
  const [one, three] = await runLoad({ simulate: true, seconds: 4.5, groups: [group, { ...group, processes: 3 }] });
  expect(one.windows).toHaveLength(6);
  expect(one.windows.at(-1)).toBeCloseTo(25, 0);
  expect(three.windows.at(-1)).toBeCloseTo(75, 0);
});

test.concurrent('a job with a duty cycle needs no more than that, and its launches are counted', async () => {
  const groups = [{ library: null, kernelsUs: [10_000], dutyPercent: 25 }];
  const [result] = await runLoad({ simulate: true, seconds: 4, groups });
  expect(result.share).toSatisfy((share) => share > 0 && share < 27);
  expect(Math.abs(result.launchesPerSecond - result.share)).toBeLessThan(3);
});

test.concurrent('a timed burst takes at least as long as its kernels', async () => {
  const groups = [{ library: null, kernelsUs: [5000], burst: 4, dutyPercent: 50, timed: true }];
  const [{ burstsNs }] = await runLoad({ simulate: true, seconds: 3, groups });
  expect(burstsNs.length).toBeGreaterThan(0);
  expect(Math.min(...burstsNs)).toBeGreaterThanOrEqual(20e6);
});

test('a workload that fails is an error, not a share of zero', async () => {
  await expect(runLoad({ simulate: true, groups: [{ library: null, streams: 65 }] })).rejects.toThrow(/at most 64/);
});
