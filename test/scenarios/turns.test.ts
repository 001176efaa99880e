// Turns and priorities between real processes, through the real notices. How near they land is tested on a virtual clock
// and measured by the benchmark.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { addon } from '../../lib/core/addon';
import type { LoadGroup } from '../../lib/diagnostics/bench/load';
import { Cuda } from '../../lib/harness/agent';
import { RunningLoad } from '../load/support';
import { folderOf, sealed, startAs } from '../reserves/support';
import { eventually, GiB, kernel, type Machine, onGpu, type Program, simulated, someWindow, wrapper } from '../support';

const MS = 1_000_000;
const start = (t: TestContext, groups: LoadGroup[]) => RunningLoad.start(t, groups, { utilization: false });

// A stalled neighbour leaves a job the card, so a window counts only if the neighbour has its due in it too.
describe('in real time, with no utilisation from NVML', { concurrent: !onGpu }, () => {
  const kernelsUs = [5000];

  test('groups at 30 and 60% are not charged for each other’s slices, which would leave the first 18', async (t) => {
    const load = await start(
      t,
      [30, 60].map((computePercent) => ({ computePercent, kernelsUs })),
    );
    await load.works(0, 200);
    await someWindow(
      () => load.shares(4),
      ([low, high]) => {
        expect(low).toBeLessThan(34);
        expect(high).toBeLessThan(64);
        return low! > 23 && high! > 45;
      },
    );
  });

  test('four processes get no more time than one', async (t) => {
    // Under a cap, their one budget would keep them to one launch at a time, even with no turns.
    const load = await start(t, [
      { computePercent: 90, kernelsUs },
      { kernelsUs, burst: 20, processes: 4 },
    ]);
    await load.works(1, 400);
    await someWindow(
      () => load.shares(4),
      ([one, four]) => four! < 1.5 * one! && one! < 1.5 * four!,
    );
  });

  test.for(['SIGKILL', 'SIGSTOP'] as const)('after %s to a neighbour, a group has its cap', async (signal, t) => {
    const load = await start(
      t,
      [70, 70].map((computePercent) => ({ computePercent, kernelsUs })),
    );
    await load.works(1, 500);
    load.signal(1, signal);
    await someWindow(
      () => load.shares(3),
      ([share]) => share! > 55,
    );
  });

  test("HAMi's variable rests until a neighbour's notice says that it is busy", async (t) => {
    const load = await start(t, [{ computePercent: 20, kernelsUs, variables: { GPU_CORE_UTILIZATION_POLICY: '' } }]);
    await someWindow(
      () => load.shares(2),
      ([share]) => share! > 60,
    );
    await load.add({ kernelsUs, burst: 10 });
    await load.works(1, 1000);
    await someWindow(
      () => load.shares(3),
      ([group, neighbour]) => group! > 10 && group! < 26 && neighbour! > 2 * group!,
    );
  });

  test("HAMi's priority 0 leaves a normal job its floor, until set-limit raises that one too", async (t) => {
    const load = await start(t, [
      { kernelsUs, burst: 100 },
      { kernelsUs, variables: { CUDA_TASK_PRIORITY: '0' } },
    ]);
    await load.works(1, 1500);
    await someWindow(
      () => load.shares(3),
      ([normal, high]) => normal! > 0.5 && normal! < 20 && high! > 60,
    );
    await load.isHeld(0);
    await load.setLimit(0, { priority: 'high' });
    await someWindow(
      () => load.shares(3),
      ([raised, high]) => raised! > 30 && high! > 30,
    );
  });
});

describe('the notices', () => {
  const capped = (m: Machine, name: string, percent: number) => ({
    VGPU_LEDGER: join(m.home, `${name}.ledger`),
    CUDA_DEVICE_SM_LIMIT: `${percent}`,
    GPU_CORE_UTILIZATION_POLICY: 'force',
  });

  const spinner = async (cuda: Cuda) => (await kernel(cuda, 'spin')).bind(null, null);

  const turnsFolder = (m: Machine) => readdirSync(folderOf(m)).find((name) => name.startsWith('turns-'));
  const links = (m: Machine) => (turnsFolder(m) ? readdirSync(join(folderOf(m), turnsFolder(m)!)) : []);
  const busyNs = (m: Machine, { agent }: Program) =>
    m.sim.truth().cards[0]!.processes.find(({ pid }) => pid === agent.pid)!.busyNs;

  /** A program's notice, and where its `notice_turn` for the first card lies in that. */
  function turnOf(m: Machine, { agent }: Program) {
    const { id } = addon()
      .readNotices(folderOf(m))
      .find(({ pid }) => pid === agent.pid)!;
    const file = join(folderOf(m), `${id}.notice`);
    const uuid = Buffer.from(m.sim.truth().cards[0]!.uuid.slice(4).replaceAll('-', ''), 'hex');
    return { file, at: readFileSync(file).lastIndexOf(uuid) + 96 };
  }

  test('a job takes part only while a limit is in play, mends a deleted link, and leaves nothing behind', async (t) => {
    const m = simulated(t);
    await m.start({});
    expect(turnsFolder(m)).toBeUndefined();
    const { cuda } = await m.start(capped(m, 'a', 30));
    await eventually(() => links(m)).toHaveLength(2);
    rmSync(join(folderOf(m), turnsFolder(m)!), { recursive: true, maxRetries: 5 });
    await eventually(() => links(m)).toHaveLength(2);
    await expect(cuda.caller.call('exit', 0)).rejects.toThrow();
    await eventually(() => turnsFolder(m)).toBeUndefined();
  });

  test.for(['another user', 'another time and PID namespace'])(
    'a low job of %s yields to a busy one',
    async (who, t) => {
      const m = simulated(t);
      const env = { VGPU_PRIORITY: 'low' };
      const namespaces = () => wrapper(t, 'unshare', '-rpfT', '--mount-proc', '--monotonic', '86400', '--kill-child');
      const low = await (who === 'another user' ? startAs(t, m, 4711, env) : m.start(env, { wrapper: namespaces() }));
      const busy = await m.start({});
      const [spinLow, spinBusy] = [await spinner(low.cuda), await spinner(busy.cuda)];
      await eventually(() => links(m)).toHaveLength(2);
      await spinBusy(60_000 * MS);
      // At a floor of 2% such a kernel waits about a second, and unmanaged it takes 60 ms. On a loaded machine the busy
      // job's statement can lapse, and let one through.
      await eventually(async () => {
        const before = busyNs(m, busy);
        await spinLow(30 * MS).then(() => low.cuda.must('cuCtxSynchronize'));
        return busyNs(m, busy) - before;
      }).toBeGreaterThan(400 * MS);
    },
  );

  test('a process in another time namespace pays its group’s debt, and runs up none of a day', async (t) => {
    const m = simulated(t);
    const shifted = wrapper(t, 'unshare', '-rfT', '--monotonic', '86400', '--kill-child');
    const env = capped(m, 'a', 20);
    const programs = [await m.start(env), await m.start(env, { wrapper: shifted })];
    const spins = [await spinner(programs[0]!.cuda), await spinner(programs[1]!.cuda)];
    // The host's time in a first launch is not charged, and can be long.
    for (const spin of spins) await spin(MS);
    for (const { cuda } of programs) await cuda.must('cuCtxSynchronize');
    const began = performance.now();
    for (const i of [0, 1, 0, 1, 0]) await spins[i]!(100 * MS).then(() => programs[i]!.cuda.must('cuCtxSynchronize'));
    expect(performance.now() - began).toBeGreaterThan(1100);
  });

  test.for(['exit', 'kill'])(
    'a debt of over a minute outlives the %s of its process, until the cap is raised',
    async (end, t) => {
      const m = simulated(t);
      await m.cli('set-limit', '--compute', '1');
      const first = await m.start();
      await (await spinner(first.cuda))(900 * MS);
      await first.cuda.must('cuCtxSynchronize');
      if (end === 'exit') await expect(first.cuda.caller.call('exit', 0)).rejects.toThrow();
      else await m.tick(first).then(() => first.agent.kill()); // the shim's own thread reads the kernel's time
      const second = await m.start();
      const launches = m.fault({ call: 'cuLaunchKernel', action: 'count', times: 0 });
      const launched = (await spinner(second.cuda))(MS);
      await m.cli('status');
      await m.cli('status');
      expect(launches().seen).toBe(0);
      await m.cli('set-limit', '--compute', '90');
      await launched;
    },
  );

  test('two jobs whose ranks wait for each other across two cards both finish, within their caps', async (t) => {
    const m = simulated(t, { cards: [{ bytes: 8 * GiB }, { bytes: 8 * GiB }] });
    const STEPS = 150;
    const ranks = await Promise.all(
      [0, 1, 2, 3].map(async (i) => {
        const job = i >> 1;
        const { cuda } = await m.start({ ...capped(m, `job-${job}`, 40), CUDA_VISIBLE_DEVICES: `${i & 1}` });
        return { job, cuda, spin: await kernel(cuda, 'spin'), meet: await kernel(cuda, 'meet') };
      }),
    );
    const began = performance.now();
    await Promise.all(
      ranks.map(async ({ job, cuda, spin, meet }) => {
        for (let step = 1; step <= STEPS; step++)
          await spin(null, 5 * MS).then(() => meet(null, MS / 10, job, 1, 2 * step));
        await cuda.must('cuCtxSynchronize');
      }),
    );
    const tookMs = performance.now() - began;
    for (const card of m.sim.truth().cards) expect(card.busyNs / MS).toBeGreaterThan(2 * STEPS * 5);
    expect(tookMs).toBeGreaterThan((0.8 * STEPS * 5) / 0.4);
  });

  test('a launch that is held when its context ends gets the driver’s error, and leaves the line', async (t) => {
    const m = simulated(t);
    const program = await m.start(capped(m, 'a', 1));
    const held = new Cuda(program.agent.thread(1));
    await held.start();
    const spin = await spinner(held);
    await spin(2000 * MS); // a debt that would outlast the test
    await held.must('cuCtxSynchronize');
    const { file, at } = turnOf(m, program);
    const [state, IDLE, WAITING] = [() => readFileSync(file).readUInt8(at + 80), 0, 1];
    await eventually(state).toBe(IDLE);
    const failure = spin(MS).catch(String);
    await eventually(state).toBe(WAITING);
    await program.cuda.must('cuDevicePrimaryCtxReset_v2', 0);
    expect(await failure).toContain('cuLaunchKernel');
    await eventually(state).toBe(IDLE);
  });

  test('whatever a neighbour’s notice says of its turn, launches go on', async (t) => {
    const m = simulated(t);
    const [liar, { cuda }] = [await m.start(capped(m, 'a', 50)), await m.start(capped(m, 'b', 90))];
    await eventually(() => links(m)).toHaveLength(2);
    const spin = await spinner(cuda);
    const { file, at } = turnOf(m, liar);
    process.kill(liar.agent.pid, 'SIGSTOP');
    const real = readFileSync(file);
    const TURN_WORDS = 11;
    for (let round = 0; round < 60; round++) {
      const date = BigInt(Date.now()) * BigInt(MS);
      const values = [1n, 2n, 3n, date, date + 10n ** 18n, 2n ** 63n, 2n ** 64n - 1n, (1n << 32n) | 2n];
      const lie = Buffer.from(real);
      for (let i = 0; i < TURN_WORDS; i++)
        lie.writeBigUInt64LE(values[(round * (i + 1) + i) % values.length]!, at + 8 * i);
      if (round % 3) lie.writeBigUInt64LE(date, at + 16);
      writeFileSync(file, sealed(lie), { flag: 'r+' });
      await spin(MS);
    }
    await cuda.must('cuCtxSynchronize');
    expect(m.sim.truth().cards[0]!.busyNs).toBe(60 * MS);
  });
});
