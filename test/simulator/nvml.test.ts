// The simulated NVML.
import { expect, test } from 'vitest';
import { type Nvml, OUT } from '../../lib/harness/agent';
import { GiB, MiB, simulated, words } from '../support';
import { alone } from './support';

const XID = 8;
const twoCards = { cards: [{ bytes: GiB }, { bytes: 2 * GiB }] };

async function listed(nvml: Nvml, kind = 'Compute') {
  const [count, list] = [words(4), Buffer.alloc(4 * 24)];
  await nvml.must(`nvmlDeviceGet${kind}RunningProcesses_v3`, await nvml.device(), count, list);
  return Array.from({ length: count.readUInt32LE() }, (_, i) => [
    list.readUInt32LE(24 * i),
    Number(list.readBigInt64LE(24 * i + 8)),
  ]);
}

test('process lists follow the knobs, live', async (t) => {
  const { m, cuda, agent, card } = await alone(t, { contextBytes: 8 * MiB });
  await cuda.must('vgpuSimHiddenMemory', 0, 2 * MiB, 1);
  for (const kind of ['Compute', 'Graphics']) expect(await listed(m.judge.nvml, kind)).toEqual([[agent.pid, 10 * MiB]]);
  for (const [knobs, list] of [
    [{ nvmlPids: 'host' }, [[card().processes[0]!.hostPid, 10 * MiB]]],
    [{ nvmlPids: 'none' }, []],
    [{ nvmlPids: 'zero' }, [[agent.pid, 0]]],
    [{ nvmlPids: 'own', nvmlMemory: false }, [[agent.pid, -1]]],
  ] as const) {
    m.sim.set(knobs);
    expect(await listed(m.judge.nvml)).toEqual(list);
  }
  const size = await m.judge.nvml.attempt(
    'nvmlDeviceGetComputeRunningProcesses',
    await m.judge.nvml.device(),
    OUT,
    null,
  );
  expect(size).toEqual({ status: 7, value: 1n });
});

test('both versions of the memory figures sum to the total', async (t) => {
  const { m } = await alone(t, { ...twoCards, contextBytes: 8 * MiB, reservedBytes: 16 * MiB });
  expect(await m.judge.nvml.memory(0, 1)).toEqual({ total: GiB, used: 24 * MiB, free: 1000 * MiB, reserved: 0 });
  expect(await m.judge.nvml.memory(0, 2)).toEqual({ total: GiB, used: 8 * MiB, free: 1000 * MiB, reserved: 16 * MiB });
});

test('a driver can arrive late, and a card be lost or vanish', async (t) => {
  const m = simulated(t, { ...twoCards, nvml: 'notLoaded' });
  const [sim, nvml] = [m.sim, m.judge.nvml];
  expect(await nvml.call('nvmlInit_v2')).toBe(9);
  sim.set({ nvml: 'ok', card: 0, presence: 'lost' });
  expect([await nvml.count(), (await nvml.attempt('nvmlDeviceGetHandleByIndex_v2', 0, OUT)).status]).toEqual([2, 15]);
  sim.set({ card: 0, presence: 'vanished' });
  expect([await nvml.count(), await nvml.uuid(0)]).toEqual([1, sim.truth().cards[1]!.uuid]);
});

test('an event reaches the sets that registered for it', async (t) => {
  const m = simulated(t, twoCards);
  const [sim, nvml] = [m.sim, m.judge.nvml];
  const device = await nvml.device(1);
  const set = await nvml.must('nvmlEventSetCreate', OUT);
  await nvml.must('nvmlDeviceRegisterEvents', device, XID, set);
  const data = Buffer.alloc(32);
  const wait = (ms: number) => nvml.call('nvmlEventSetWait_v2', set, data, ms);
  const waiting = wait(600_000);
  sim.event({ card: 0, type: 'xid', xid: 13 });
  sim.event({ card: 1, type: 'doubleBitEcc' });
  sim.event({ card: 1, type: 'xid', xid: 79 });
  expect([await waiting, data.subarray(0, 24), await wait(0)]).toEqual([0, words(device, XID, 79), 10]);
  expect(await nvml.must('nvmlDeviceGetTotalEccErrors', device, 1, 0, OUT)).toBe(1n);
  for (const [knobs, status] of [
    [{ floodXid: 31 }, 0],
    [{ eventWait: 'fails' }, 999],
    [{ eventWait: 'timesOut' }, 10],
  ] as const) {
    sim.set(knobs);
    expect(await wait(600_000)).toBe(status);
  }
});

test('a start blocks every card’s reset until the last shutdown, and a reset leaves evidence', async (t) => {
  const m = simulated(t, { ...twoCards, recoveryAction: 'reset' });
  const [sim, nvml] = [m.sim, m.judge.nvml];
  const read = async () => {
    const [device, field] = [await nvml.device(), words(230, 0, 0, 0, 0)];
    await nvml.must('nvmlDeviceGetFieldValues', device, 1, field);
    return {
      action: field.readUInt32LE(32),
      energy: await nvml.must('nvmlDeviceGetTotalEnergyConsumption', device, OUT),
    };
  };
  const before = await read();
  await nvml.must('nvmlInit_v2');
  await nvml.must('nvmlShutdown');
  expect([sim.resetCard(0), sim.resetCard(1)]).toEqual([false, false]);
  await nvml.must('nvmlShutdown');
  expect([sim.resetCard(0), await nvml.call('nvmlShutdown')]).toEqual([true, 1]);
  await nvml.must('nvmlInit_v2');
  const after = await read();
  expect([before.action, after.action, after.energy < before.energy]).toEqual([1, 0, true]);
});

test('a start with NO_ATTACH opens no card and finds none, until a plain start', async (t) => {
  const m = simulated(t, twoCards);
  const { nvml } = m.bare();
  const open = () => m.sim.truth().cards.map((card) => card.nvmlOpen);
  await nvml.must('nvmlInitWithFlags', 2);
  expect(await nvml.must('nvmlDeviceGetCount_v2', OUT)).toBe(0n);
  expect((await nvml.attempt('nvmlDeviceGetHandleByIndex_v2', 0, OUT)).status).toBe(2);
  expect((await nvml.attempt('nvmlDeviceGetHandleByUUID', m.sim.truth().cards[0].uuid, OUT)).status).toBe(6);
  expect(open()).toEqual([false, false]);
  await nvml.must('nvmlInit_v2');
  expect([await nvml.must('nvmlDeviceGetCount_v2', OUT), ...open()]).toEqual([2n, true, true]);
});
