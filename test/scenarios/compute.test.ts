// A compute share in real processes and real time. How near it lands is tested on a virtual clock and measured by the
// benchmark; these show that each path is paced at all.
import { describe, expect, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import { RunningLoad } from '../load/support';
import { CU, createStream, eventually, kernel, type Machine, onGpu, simulated, someWindow } from '../support';

const expectUnpaced = (load: RunningLoad) =>
  someWindow(
    () => load.shares(2),
    ([share]) => share! > 70,
  );

// Each has a simulated card of its own, and its kernels use no CPU.
describe('in real time', { concurrent: !onGpu }, () => {
  const calls = (['plain', 'extended', 'cooperative', 'graph'] as const).flatMap((call) =>
    [false, true].map((perThread) => ({ call, perThread })),
  );

  test.for(calls)('$call launches are paced (per-thread stream: $perThread)', async (form, t) => {
    const group = { computePercent: 25, kernelsUs: [2000], streams: form.perThread ? 0 : 1, ...form };
    await (await RunningLoad.start(t, [group])).expectCapped(25);
  });

  test('processes and streams share one budget', async (t) => {
    const load = await RunningLoad.start(t, [{ computePercent: 30, kernelsUs: [500, 5000], processes: 4, streams: 2 }]);
    await load.expectCapped(30);
  });

  test.for(['host', 'zero', 'none'] as const)('the share holds where NVML shows PIDs as %s', async (nvmlPids, t) => {
    const load = await RunningLoad.start(t, [{ computePercent: 30, kernelsUs: [2000], processes: 4 }], { nvmlPids });
    await load.expectCapped(30);
  });

  test('set-limit starts, changes and ends pacing in a running job', async (t) => {
    const load = await RunningLoad.start(t, [{ kernelsUs: [5000], burst: 20 }]);
    await expectUnpaced(load);
    await load.setLimit(0, { compute: 20 });
    await load.isHeld(0);
    await load.expectCapped(20);
    await load.setLimit(0, { compute: 50 });
    await load.expectCapped(50);
    await load.setLimit(0, { compute: 100 });
    await expectUnpaced(load);
  });

  test.for(['SIGKILL', 'SIGSTOP'] as const)('after %s to one process, the other has the share', async (signal, t) => {
    const load = await RunningLoad.start(t, [{ computePercent: 30, kernelsUs: [5000], processes: 2 }]);
    await load.works(0, 300);
    load.signal(0, signal);
    await load.expectCapped(30);
  });

  test("HAMi's variable caps a group only while a neighbour is busy", async (t) => {
    const hami = { computePercent: 20, kernelsUs: [5000], variables: { GPU_CORE_UTILIZATION_POLICY: '' } };
    const load = await RunningLoad.start(t, [hami]);
    await expectUnpaced(load);
    await load.add({ library: null, kernelsUs: [5000] });
    // Beside a program outside the shim it may get much less than its share. With no cap it would have half of the card.
    const isCapped = ([group, neighbour]: number[]) => group! > 2 && group! < 22 && neighbour! > 70;
    await someWindow(() => load.shares(1), isCapped);
    await someWindow(
      () => load.shares(3),
      (shares) => {
        expect(shares[0]).toBeLessThan(26);
        return isCapped(shares);
      },
    );
  });

  test("HAMi's variable does not take a job that wakes from a rest for its own neighbour", async (t) => {
    const hami = { computePercent: 10, variables: { GPU_CORE_UTILIZATION_POLICY: '' } };
    const load = await RunningLoad.start(t, [{ ...hami, kernelsUs: [5000], burst: 80, dutyPercent: 40 }]);
    await load.works(0, 1600);
    await someWindow(
      () => load.shares(4),
      ([share]) => share! > 35,
    );
  });

  test('the policy `disable` turns it off', async (t) => {
    const variables = { GPU_CORE_UTILIZATION_POLICY: 'Disable' };
    await expectUnpaced(await RunningLoad.start(t, [{ computePercent: 20, kernelsUs: [5000], variables }]));
  });

  test.for([
    [25, 60],
    [60, 25],
  ])('the lower of two nested limits holds, with %i outside and %i inside', async ([outer, inner], t) => {
    const above = { VGPU_OUTER: '1', VGPU_OUTER1_CUDA_DEVICE_SM_LIMIT: `${outer}` };
    const variables = { ...above, VGPU_OUTER1_GPU_CORE_UTILIZATION_POLICY: 'force' };
    await (await RunningLoad.start(t, [{ computePercent: inner, kernelsUs: [2000], variables }])).expectCapped(25);
  });
});

describe("the shim's rules", () => {
  const tight = { CUDA_DEVICE_SM_LIMIT: '10', GPU_CORE_UTILIZATION_POLICY: 'force' };
  const MS = 1_000_000;

  const count = (m: Machine, call: string) => m.fault({ call, action: 'count', times: 0 });

  test('pacing never synchronises, and with no limit makes no event', async (t) => {
    const m = simulated(t);
    const waits = ['cuStreamSynchronize', 'cuEventSynchronize', 'cuCtxSynchronize'].map((call) => count(m, call));
    const events = count(m, 'cuEvent*');
    for (const env of [{}, tight]) {
      expect(events().seen).toBe(0);
      const spin = await kernel((await m.start(env)).cuda, 'spin');
      for (let i = 0; i < 30; i++) await spin(null, 4 * MS);
    }
    expect(events().seen).toBeGreaterThan(0);
    expect(waits.map((wait) => wait().seen)).toEqual([0, 0, 0]);
  });

  test('a capture survives timed work on another stream, and holds only its own launches', async (t) => {
    const m = simulated(t);
    const { cuda } = await m.start(tight);
    const [spin, busy, captured] = [await kernel(cuda, 'spin'), await createStream(cuda), await createStream(cuda)];
    await spin(busy, 300 * MS);
    await cuda.must('cuStreamBeginCapture_v2', captured, CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
    const queries = count(m, 'cuEventQuery');
    await spin(busy, MS);
    for (let i = 0; i < 20; i++) await spin(captured, 50 * MS);
    await eventually(() => queries().seen).toBeGreaterThan(0);
    const graph = await cuda.must('cuStreamEndCapture', captured, OUT);
    expect(await cuda.must('cuGraphGetNodes', graph, null, OUT)).toBe(20n);
  });

  test('kernels that wait for each other finish, across streams and ranks', async (t) => {
    const m = simulated(t);
    const env = { ...tight, CUDA_DEVICE_SM_LIMIT: '50' };
    await Promise.all(
      [await m.start(env), await m.start(env)].map(async ({ cuda }) => {
        const [meet, streams] = [await kernel(cuda, 'meet'), [await createStream(cuda), await createStream(cuda)]];
        for (let round = 1; round <= 12; round++) {
          for (const stream of streams) await meet(stream, MS, 0, 1, 4 * round);
          await cuda.must('cuCtxSynchronize');
        }
      }),
    );
    expect(m.sim.truth().cards[0]!.busyNs).toBeGreaterThan(12 * MS);
  });

  test('a context can be reset while its launches are being timed, and the next is paced', async (t) => {
    const m = simulated(t);
    const { cuda } = await m.start(tight);
    const events = count(m, 'cuEventRecord');
    for (let round = 1; round <= 3; round++) {
      await (await kernel(cuda, 'spin'))(null, 5 * MS);
      expect(events().seen).toBe(2 * round);
      await cuda.must('cuDevicePrimaryCtxReset_v2', 0);
      await cuda.start();
    }
  });

  test.for(['reset', 'exit'])('a last launch is paid for in full, though %s follows at once', async (end, t) => {
    const m = simulated(t);
    const [{ cuda }, next] = [await m.start(tight), await kernel((await m.start(tight)).cuda, 'spin')];
    const spin = await kernel(cuda, 'spin');
    // The host's time in a first launch is not charged, and can be long.
    await spin(null, MS).then(() => cuda.must('cuCtxSynchronize'));
    const began = performance.now();
    await spin(null, 200 * MS);
    await cuda.must('cuCtxSynchronize');
    if (end === 'exit') await expect(cuda.caller.call('exit', 0)).rejects.toThrow();
    else await cuda.must('cuDevicePrimaryCtxReset_v2', 0);
    await next(null, MS);
    expect(performance.now() - began).toBeGreaterThan(1000);
  });

  test('status shows the share used and the time held back, and no share where none is measured', async (t) => {
    const m = simulated(t, { utilization: false });
    const { cuda } = await m.start();
    const spin = await kernel(cuda, 'spin');
    await spin(null, MS);
    expect((await m.status()).cards[0]).toMatchObject({ computeUsedPercent: null, computeHeldMs: 0 });
    expect(await m.cli('status')).not.toMatch(/of its time/);

    await m.cli('set-limit', '--compute', '20');
    (async () => {
      for (;;) await spin(null, 20 * MS).then(() => cuda.must('cuCtxSynchronize'));
    })().catch(() => {}); // until it is killed at the test's end
    await someWindow(
      async () => JSON.parse(await m.cli('status', '--json')).groups[0].cards[0],
      ({ computeHeldMs, computeUsedPercent }) => computeHeldMs > 1000 && Math.abs(computeUsedPercent! - 20) < 5,
    );
    await eventually(() => m.cli('status')).toMatch(/Card 0: \d+% of its time in use; launches held back for [\d.]+ s/);
  });

  test.for(['101', '-1', '12.5', 'half'])('a limit of %s fails initialisation, by name', async (value, t) => {
    const { cuda, stderr } = simulated(t).spawn({ CUDA_DEVICE_SM_LIMIT: value });
    expect(await cuda.call('cuInit', 0)).not.toBe(0);
    expect(stderr()).toMatch(/^vgpu: CUDA_DEVICE_SM_LIMIT: .* 0 to 100.*\n$/);
  });

  test.for(['0', '100'])('a limit of %s is none', async (value, t) => {
    const m = simulated(t);
    const events = count(m, 'cuEvent*');
    await (await kernel((await m.start({ ...tight, CUDA_DEVICE_SM_LIMIT: value })).cuda, 'spin'))(null, MS);
    expect(events().seen).toBe(0);
  });
});
