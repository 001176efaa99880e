// What contexts cost, and the awkward ways in which they come and go.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, type TestContext, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import type { MachineOptions } from '../../lib/harness/simulator';
import {
  eventually,
  expectRoom,
  expectShown,
  GiB,
  limited,
  MANAGED,
  type Machine,
  MiB,
  NO_EXTRAS,
  OOM,
  page,
  shown,
  simulated,
  someWindow,
} from '../support';

test('a dear context of an earlier run does not bar a cheap one', async (t) => {
  const m = simulated(t, { contextBytes: 900 * MiB });
  await (await m.start(4 * GiB)).agent.stop();
  m.sim.set({ contextBytes: 300 * MiB });
  await expectRoom((await m.start(800 * MiB)).cuda, 500 * MiB);
});

test('one bad estimate does not outlive its run', async (t) => {
  const m = simulated(t, {
    nvmlPids: 'none',
    contextBytes: 500 * MiB,
    contextMs: 600,
    neighbourBytes: GiB,
    ...NO_EXTRAS,
  });
  const p = m.spawn(4 * GiB);
  await p.cuda.call('cuInit', 0);
  const calls = m.fault({ call: 'cuDevicePrimaryCtxRetain', action: 'count', times: 0 });
  const started = p.cuda.start();
  await eventually(() => calls().seen).toBe(1);
  m.sim.set({ neighbourBytes: GiB - 420 * MiB });
  await started;
  await p.agent.stop();
  const q = await m.start(4 * GiB);
  expect((await shown(m, q.cuda)) / MiB).toBe(500);
});

test('a call after a reset charges no context', async (t) => {
  const m = simulated(t);
  const [p, q] = await m.pair();
  await p.cuda.must('cuDevicePrimaryCtxReset_v2', 0);
  await p.cuda.call('cuMemGetInfo_v2', null, null);
  await m.tick(p);
  await expectShown(m, q.cuda, await m.used());
});

test('a context that one thread retains as another releases the last stays charged', async (t) => {
  const m = simulated(t);
  const p = await m.start(4 * GiB);
  const other = new Cuda(p.agent.thread(1));
  const first = new Cuda(p.agent.thread(2));
  await other.call('cuInit', 0);
  await first.call('cuInit', 0);
  const f = m.fault({ call: 'cuDevicePrimaryCtxGetState', delayMs: 800, after: true });
  const released = first.call('cuDevicePrimaryCtxRelease_v2', 0);
  await eventually(() => f().seen).toBeGreaterThan(0);
  await other.start();
  expect((await MANAGED.take(other, GiB)).status).toBe(0);
  await released;
  await m.tick(p);
  await expectShown(m, other, await m.used());
});

test('thousands of green contexts leave room to track the next context', async (t) => {
  const m = simulated(t);
  const p = await m.start(m.limit(GiB, 2));
  const desc = await p.cuda.must('cuDevResourceGenerateDesc', OUT, Buffer.alloc(144), 1);
  for (let i = 0; i < 4100; i++)
    await p.cuda.must('cuGreenCtxDestroy', await p.cuda.must('cuGreenCtxCreate', OUT, desc, 0, 1));
  await p.cuda.must('cuCtxCreate_v2', OUT, 0, 0);
  expect((await p.cuda.alloc(4 * GiB)).status).toBe(OOM);
});

test('a context refused after a reset is not left on the card', async (t) => {
  const m = simulated(t, { contextBytes: 300 * MiB });
  const p = await m.start(400 * MiB);
  await p.cuda.must('cuDevicePrimaryCtxReset_v2', 0);
  m.sim.set({ contextBytes: 600 * MiB });
  expect((await p.cuda.attempt('cuDevicePrimaryCtxRetain', OUT, 0)).status).toBe(OOM);
  expect(await m.used()).toBe(0);
});

describe('contexts that are made together', () => {
  const knobs = { contextBytes: 300 * MiB, contextMs: 50, ...NO_EXTRAS };
  const create = async (cuda: Cuda) => (await cuda.attempt('cuCtxCreate_v2', OUT, 0, 0)).status;

  const processes = (m: Machine) => Array.from({ length: 20 }, () => m.spawn(2 * GiB).cuda);

  async function expectSixToWin(t: TestContext, options: MachineOptions, makersOn: (m: Machine) => Cuda[]) {
    const round = async () => {
      const m = simulated(t, { ...knobs, ...options });
      const makers = makersOn(m);
      for (const cuda of makers) await cuda.must('cuInit', 0);
      const began = performance.now();
      const statuses = (await Promise.all(makers.map(create))).sort();
      return { statuses, tookMs: performance.now() - began, peak: await m.peak() };
    };
    // The others wait only 2 s for the first context, so a round that took longer need not be right.
    const { statuses, peak } = await someWindow(
      round,
      (each) => each.tookMs < 2000 || (each.statuses.lastIndexOf(0) === 5 && each.peak <= 2 * GiB),
    );
    expect(statuses).toEqual([...Array(6).fill(0), ...Array(statuses.length - 6).fill(OOM)]);
    expect(peak).toBeLessThanOrEqual(2 * GiB);
  }

  test.for(['own', 'host', 'none'] as const)(
    'by 50 threads, under %s PIDs: all that fit win, and no more',
    async (nvmlPids, t) => {
      for (let round = 0; round < 5; round++) {
        await expectSixToWin(t, { nvmlPids }, (m) => {
          const { agent } = m.spawn(2 * GiB);
          return Array.from({ length: 50 }, (_, i) => new Cuda(agent.thread(i + 1)));
        });
      }
    },
  );

  test.for(['own', 'host', 'none'] as const)('by 20 processes, under %s PIDs: the same', (nvmlPids, t) =>
    expectSixToWin(t, { nvmlPids }, processes),
  );

  test.for<MachineOptions>([{ nvmlMemory: false }, { nvml: 'notLoaded' }])(
    'where NVML has no figures (%o): the same',
    (options, t) => expectSixToWin(t, { ...options, reservedBytes: 0 }, processes),
  );

  test.for(['kill', 'stop'] as const)('go on when the first is caught by SIG%s', async (action, t) => {
    const m = simulated(t, knobs);
    const victim = m.spawn(8 * GiB);
    const fault = m.fault({ call: 'cuDevicePrimaryCtxRetain', pid: victim.agent.pid, action });
    victim.cuda.start().catch(() => {});
    await eventually(() => fault().struck).toBe(1);
    await Promise.all(Array.from({ length: 4 }, () => m.start(8 * GiB)));
    expect(m.sim.truth().cards[0]!.contextsMade).toBe(4);
  });

  test('are not refused for those in flight, where each costs less than any estimate', async (t) => {
    const m = simulated(t, { ...knobs, nvmlPids: 'own', contextBytes: 4 * MiB });
    const limit = m.limit(0, 25);
    await m.start(limit);
    const fault = m.fault({ call: 'cuDevicePrimaryCtxRetain', action: 'hang', times: 0 });
    const starts = Promise.all(Array.from({ length: 24 }, () => m.start(limit)));
    await Promise.race([starts, eventually(() => fault().struck).toBe(24)]);
    m.sim.clearFaults();
    await starts;
    expect(await m.peak()).toBe(limit);
  });

  test('are not refused for a guess at the first ones, however slow those are', async (t) => {
    const m = simulated(t, { ...knobs, nvmlPids: 'own', contextBytes: 100 * MiB });
    const limit = m.limit(0, 12);
    const fault = m.fault({ call: 'cuDevicePrimaryCtxRetain', action: 'hang', times: 0 });
    const starts = Promise.all(Array.from({ length: 12 }, () => m.start(limit)));
    await Promise.race([starts, eventually(() => fault().struck).toBeGreaterThanOrEqual(3)]);
    await Promise.race([starts, sleep(500)]); // longer than calls in flight are waited for
    m.sim.clearFaults();
    await starts;
    expect(await m.used()).toBe(limit);
    // A trial is admitted below its cost, so beside one a process may find room for the block that shows the page size.
    expect(await m.peak()).toBeLessThanOrEqual(limit + 12 * page);
  });

  test('leave the room that they will not take to those that follow, while a trial is slow', async (t) => {
    const m = simulated(t, { ...knobs, nvmlPids: 'own', contextBytes: 100 * MiB });
    const limit = m.limit(0, 4);
    const slow = m.spawn(limit);
    const fault = m.fault({ call: 'cuDevicePrimaryCtxRetain', pid: slow.agent.pid, action: 'hang' });
    const started = slow.cuda.start();
    await eventually(() => fault().struck).toBe(1);
    for (let others = 0; others < 3; others++) await m.start(limit);
    m.sim.clearFaults();
    await started;
    expect(await m.peak()).toBe(limit);
  });

  test('divide the card’s use between slow trials, where NVML lists no processes', async (t) => {
    const m = simulated(t, { ...knobs, nvmlPids: 'none', reservedBytes: 0 });
    const fault = m.fault({ call: 'cuDevicePrimaryCtxRetain', action: 'hang', after: true, times: 0 });
    const starts = Promise.all([m.start(4 * GiB), m.start(4 * GiB)]);
    await eventually(() => fault().struck).toBe(2);
    await eventually(() => m.used()).toBe(2 * m.context);
    m.sim.clearFaults();
    expect(await shown(m, (await starts)[0].cuda)).toBeLessThanOrEqual(2 * m.context);
  });

  test.for([
    ['once one has been measured', '512g'],
    ['with no limit', 'none'],
  ] as const)('are all inside the driver at once, %s', async ([, limit], t) => {
    const m = simulated(t, { cards: [{ bytes: 1024 * GiB }] });
    if (limit !== 'none') await m.start(limited(limit));
    const fault = m.fault({ call: 'cuDevicePrimaryCtxRetain', action: 'hang', times: 0 });
    const starts = Array.from({ length: 32 }, () => m.start(limited(limit)));
    await eventually(() => fault().struck).toBe(32);
    m.sim.clearFaults();
    await Promise.all(starts);
  });
});

test('what a process held before its context is not taken for the cost of one', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  const { cuda } = m.spawn(m.limit(GiB, 2));
  await cuda.must('vgpuSimHiddenMemory', 0, 900 * MiB, 1);
  await cuda.start();
  await expectRoom((await m.start(m.limit(GiB, 2))).cuda, 124 * MiB);
});
