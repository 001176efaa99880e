// The knobs that a profile turns, in the cases that the probe does not reach. See test/probe for the rest.
import { expect, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import { keep, sendDescriptor } from '../../lib/harness/agent/descriptors';
import { textOf } from '../../lib/harness/agent/structs';
import { CU, createPhysical, eventually, exportHandle, GiB, importHandle, KiB, MiB, map, words } from '../support';
import { alone, started } from './support';

test.for([256 * KiB, 8 * MiB])('with pages of %i bytes, cuMemCreate still goes by 2 MiB', async (pageBytes, t) => {
  const { m, cuda } = await alone(t, { pageBytes, smallBytes: pageBytes });
  expect((await createPhysical(cuda, MiB)).status).toBe(1);
  for (let i = 0; i < 2; i++) await map(cuda, 2 * MiB, (await createPhysical(cuda, 2 * MiB)).value);
  const { value } = await cuda.alloc(pageBytes + 1);
  m.sim.set({ pageBytes: MiB });
  const inside = value + BigInt(pageBytes);
  expect(await cuda.must('cuPointerGetAttribute', OUT, CU.CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, inside)).toBe(value);
  expect(await m.used()).toBe(4 * MiB + 2 * pageBytes);
  await cuda.free(value);
  expect(await m.used()).toBe(4 * MiB);
});

test('where addresses are not reused, freed room is lost until its page is empty', async (t) => {
  const { m, cuda } = await alone(t, { addressReuse: false });
  const kept = await cuda.alloc(MiB);
  await cuda.free((await cuda.alloc(MiB)).value);
  const next = await cuda.alloc(MiB);
  expect(await m.used()).toBe(4 * MiB);
  for (const { value } of [kept, next]) expect([await cuda.free(value), await cuda.free(value)]).toEqual([0, 1]);
  expect(await m.used()).toBe(0);
});

test('managed memory comes as it is touched, and asking for too much is counted', async (t) => {
  const { m, cuda, card } = await alone(t, { managedResident: 'touch', cards: [{ bytes: GiB }] });
  await cuda.must('cuMemAllocManaged', OUT, GiB, CU.CU_MEM_ATTACH_GLOBAL);
  expect(card()).toMatchObject({ usedBytes: 0, managedOverasks: 0 });
  const huge = await cuda.must('cuMemAllocManaged', OUT, 2 * GiB, CU.CU_MEM_ATTACH_GLOBAL);
  for (const bytes of [3 * MiB, 2 * GiB]) await cuda.must('cuMemsetD8_v2', huge, 0, bytes);
  expect(card()).toMatchObject({ usedBytes: 4 * MiB, managedOverasks: 1 });
  await cuda.free(huge);
  expect(await m.used()).toBe(0);
});

test('the driver’s extra bytes take room, and show in no process’s figure', async (t) => {
  const options = { cards: [{ bytes: GiB }], cardExtraBytes: 4 * MiB, processExtraBytes: 6 * MiB };
  const { m, cuda, agent, card } = await alone(t, options);
  const other = await started(m);
  expect([(await m.judge.nvml.memory()).used, (await cuda.alloc(1010 * MiB)).status]).toEqual([16 * MiB, 2]);
  await other.agent.kill();
  expect((await cuda.alloc(1014 * MiB)).status).toBe(0);
  expect(card()).toMatchObject({ freeBytes: 0, peakBytes: 1014 * MiB, processes: [{ nvmlBytes: 1014 * MiB }] });
  await agent.kill();
  expect(card().freeBytes).toBe(GiB);
});

test.for([true, false])('shared memory passes to one importer at a time (locks: %s)', async (descriptorLocks, t) => {
  const { m, cuda, agent, card } = await alone(t, { descriptorLocks });
  const [early, late] = [await started(m), await started(m)];
  const { value } = await createPhysical(cuda, 8 * MiB, { exportable: true });
  const send = async (to: typeof early) => sendDescriptor(agent, await exportHandle(cuda, value), to.agent);
  const descriptors = [await send(early), await send(late)];
  const figures = async () => (await m.judge.nvml.processes()).map(({ bytes }) => bytes / MiB);
  await agent.kill();
  expect([await figures(), card().usedBytes]).toEqual([[0, 0], 8 * MiB]);
  const held = await importHandle(late.cuda, descriptors[1]!);
  expect(await figures()).toEqual([0, 8]);
  await importHandle(early.cuda, descriptors[0]!);
  expect(await figures()).toEqual([0, 8]);
  await late.cuda.must('cuMemRelease', held);
  expect(await figures()).toEqual([8, 0]);
  await Promise.all([early.agent.kill(), late.agent.kill()]);
  expect(card().usedBytes).toBe(0);
});

test('under MPS the lists show the server alone, by name', async (t) => {
  const { m, agent } = await alone(t, { nvmlPids: 'mps', contextBytes: 10 * MiB });
  await started(m);
  const nvml = m.judge.nvml;
  const [server, ...others] = await nvml.processes();
  expect([server!.bytes, others, await nvml.processes(0, 'MPSCompute')]).toEqual([20 * MiB, [], []]);
  const nameOf = async (pid: number, length: number) => {
    const name = Buffer.alloc(length, 1);
    return (await nvml.call('nvmlSystemGetProcessName', pid, name, length)) || textOf(name);
  };
  expect([await nameOf(server!.pid, 64), await nameOf(server!.pid, 7)]).toEqual(['nvidia-cuda-mps-server', 'nvidia']);
  expect([await nameOf(agent.pid, 4096), await nameOf(2 ** 30, 64)]).toEqual([agent.program, 6]);
});

test('the detailed list asks for room, and checks its version', async (t) => {
  const { m, agent } = await alone(t, { contextBytes: 10 * MiB });
  const [nvml, entry, version] = [m.judge.nvml, Buffer.alloc(32), 0x1000018];
  const ask = async (list: Buffer) => nvml.call('nvmlDeviceGetRunningProcessDetailList', await nvml.device(), list);
  const [empty, room] = [words(version, 0, 0), await keep(nvml.caller, entry)];
  expect([await ask(empty), empty.readUInt32LE(8), await ask(words(1, 0, 0))]).toEqual([7, 1, 2]);
  expect(await ask(words(version, 1, room))).toBe(0);
  await nvml.caller.call('memcpy', entry, room, entry.length);
  expect([entry.readUInt32LE(), entry.readUInt32LE(8)]).toEqual([agent.pid, 10 * MiB]);
});

test('a locked process’s calls wait, and a restore that finds no room is final', async (t) => {
  const { m, cuda, agent, card } = await alone(t, { checkpoint: true, cards: [{ bytes: GiB }] });
  const step = (name: string) => cuda.call(`cuCheckpointProcess${name}`, agent.pid, null);
  const [count, answer] = [await cuda.address('cuDeviceGetCount'), Buffer.alloc(4)];
  await cuda.alloc(600 * MiB);
  expect([await step('Checkpoint'), await step('Lock')]).toEqual([401, 0]);
  const waiting = agent.thread(1).call(count, answer);
  expect([await step('Checkpoint'), card().usedBytes, await m.judge.nvml.processes()]).toEqual([0, 0, []]);
  expect([await step('Restore'), card().usedBytes, answer[0]]).toEqual([0, 600 * MiB, 0]);
  expect([await step('Unlock'), (await waiting).status, answer[0]]).toEqual([0, 0, 1]);

  for (const name of ['Lock', 'Checkpoint']) await step(name);
  m.sim.set({ neighbourBytes: 600 * MiB });
  expect(await step('Restore')).toBe(2);
  m.sim.set({ neighbourBytes: 0 });
  expect([await step('Restore'), (await cuda.alloc(1)).status, card().usedBytes]).toEqual([401, 401, 0]);
});

test.for([true, false])('a reset restarts the energy counter: %s', async (energyRestarts, t) => {
  const { m, agent } = await alone(t, { energyRestarts });
  await agent.kill();
  await eventually(() => m.sim.resetCard(0)).toBe(true);
  const millijoules = await m.judge.nvml.must('nvmlDeviceGetTotalEnergyConsumption', await m.judge.nvml.device(), OUT);
  expect(millijoules < 50n * 3_600_000n).toBe(energyRestarts);
});

test('with releaseMs, a dead process’s memory comes back late, and is in no list meanwhile', async (t) => {
  const { m, agent, cuda, card } = await alone(t, { releaseMs: 3_600_000 });
  const { nvml } = m.bare();
  await cuda.alloc(GiB);
  await nvml.count();
  await agent.kill();
  expect((await nvml.memory()).used).toBe(GiB);
  expect(await nvml.processes()).toEqual([]);
  m.sim.set({ releaseMs: 0 });
  expect(card().usedBytes).toBe(0);

  m.sim.set({ releaseMs: 200 });
  const next = await started(m);
  await next.cuda.alloc(GiB);
  const killedMs = performance.now();
  await next.agent.kill();
  await eventually(() => card().usedBytes).toBe(0);
  expect(performance.now() - killedMs).toBeGreaterThanOrEqual(200);
});
