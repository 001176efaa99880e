// The share of a card that groups use where none is paced, so that the figure is NVML's.
import { expect, type TestContext, test } from 'vitest';
import { workloadPath } from '../../lib/core/paths';
import { getMachine } from '../../lib/monitor/machine';
import { renderMetrics } from '../../lib/monitor/metrics/render';
import { ComputeUse } from '../../lib/quota/groups/compute-use';
import { Workstation } from '../nesting/workstation';
import { eventually, type Machine, simulated, wrapper } from '../support';
import { background, json } from './helpers';

/** Its queue holds hours of work, so that the share depends on no process's speed. */
function busy(t: TestContext, m: Machine, group: string, prefix: string[] = []): Promise<unknown> {
  const [file, ...args] = [...prefix, workloadPath('load'), 'kernels-ns=10000000000'];
  return background(t, file!, args, m.env({ VGPU_GROUP: group })).says(/"busyNs":[1-9]/);
}

const shares = async (m: Machine) =>
  Object.fromEntries((await json(m, 'status')).groups.map(({ name, cards }) => [name, cards[0].computeUsedPercent]));

test('status, top and the metrics show each group’s share', async (t) => {
  const m = simulated(t);
  await m.start({ VGPU_GROUP: 'resting' });
  expect(await shares(m)).toEqual({ resting: 0 });
  await busy(t, m, 'working');
  await eventually(() => shares(m)).toEqual({ resting: 0, working: 100 });

  const [status, top, machine] = await Promise.all([
    m.cli('status', '--group', 'working'),
    m.cli('top', '--once', '--group', 'working'),
    getMachine({ simulate: true, env: m.bareEnv() }),
  ]);
  expect(status).toContain('Card 0: 100% of its time in use');
  expect(top).toMatch(/working .* 100 of 100%/);
  const metrics = await renderMetrics({ ok: true, watchedSince: null, overall: null, cards: [] }, machine);
  expect(metrics).toMatch(/^vgpu_group_compute_used_ratio\{group="\S*working".*\} 1$/m);
});

test('a process in another PID namespace is found by the ledger that it maps', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  await busy(t, m, 'contained', wrapper(t, 'unshare', '--pid', '--kill-child'));
  await eventually(() => shares(m)).toEqual({ contained: 100 });
});

test('a user sees the share of another user’s group', async (t) => {
  const w = await Workstation.boot(t);
  w.load('first', 'vgpu-ctl run --');
  const others = async () => JSON.parse(await w.must('second', 'status --all --json')).otherGroups;
  await eventually(others).toMatchObject([{ cards: [{ computeUsedPercent: expect.toSatisfy((used) => used > 0) }] }]);
  await eventually(() => w.must('second', 'status --all')).toMatch(/GROUP'S COMPUTE.*\n.* \d+% /);
});

test.for([{ utilization: false }, { nvmlPids: 'none' }] as const)('it is left out with %j', async (knobs, t) => {
  const m = simulated(t, knobs);
  await busy(t, m, 'working');
  expect(await shares(m)).toEqual({ working: null });
});

test.for([
  [
    'the mean of a process’s samples',
    [
      [7, 20],
      [7, 40],
      [8, 50],
    ],
    80,
    30,
  ],
  ['nothing for a process with no sample, beside a listed one that has', [[8, 50]], 50, 0],
  ['unknown where the samples have other PIDs than the list', [[4007, 50]], 50, null],
  ['unknown where a busy card has no sample', [], 50, null],
] as const)('%s', ([, samples, busyPercent, expected]) => {
  const uuid = 'GPU-00000000-0000-0000-0000-000000000001';
  const processes = [7, 8].map((pid) => ({ pid, usedBytes: 1 }));
  const reading = {
    index: 0,
    uuid,
    processes,
    busyPercent,
    samples: samples.map(([pid, busyPercent]) => ({ pid, busyPercent })),
  };
  const card = { uuid, usedBytes: 1, computeUsedPercent: null };
  new ComputeUse([reading]).fill({ groups: [{ cards: [card], processes: [{ nvmlPid: 7, cards: [card] }] }] } as never);
  expect(card.computeUsedPercent).toBe(expected);
});
