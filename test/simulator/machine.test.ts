// Processes, cards, faults and simctl.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import { createMachine, Machine } from '../../lib/harness/simulator';
import { eventually, GiB, isStopped, MiB, pidNamespace, simulated } from '../support';
import { alone, started } from './support';

test('processes that start together make one machine, with a default card', async (t) => {
  const m = simulated(t);
  const fresh = new Machine(join(m.home, 'fresh'));
  await Promise.all(Array.from({ length: 8 }, () => started(m, { ...fresh.env })));
  expect(fresh.truth().cards).toMatchObject([{ totalBytes: 24 * GiB, usedBytes: 8 * 300 * MiB, contextsMade: 8 }]);
});

test('a dead process counts towards neither a refusal nor the peak, in any PID namespace', async (t) => {
  const { m, cuda } = await alone(t, { cards: [{ bytes: 3 * GiB }] });
  const holder = m.bare({}, { wrapper: pidNamespace(t) });
  await holder.cuda.start();
  await holder.cuda.alloc(2 * GiB);
  expect((await cuda.alloc(2 * GiB)).status).toBe(2);
  await holder.agent.call('_exit', 0).catch(() => holder.agent.exited);
  expect([(await cuda.alloc(GiB)).status, await m.used(), await m.peak()]).toEqual([0, GiB, 2 * GiB]);
});

test('memory goes at exec, but not with a forked child, which can’t use CUDA', async (t) => {
  const m = simulated(t, { contextBytes: 2 * MiB });
  const { cuda, agent } = m.bare({}, { forks: 1 });
  await cuda.start();
  const { pid, caller } = await agent.fork();
  expect(await new Cuda(caller).call('cuInit', 0)).toBe(3);
  caller.hangUp();
  await agent.call('waitpid', pid, null, 0);
  expect(await m.used()).toBe(2 * MiB);
  agent.call('execl', '/bin/sleep', 'sleep', '600', null).catch(() => {});
  await eventually(() => m.used()).toBe(0);
  expect(agent.child.process.exitCode).toBeNull();
});

test.for([
  ['1', [1]],
  ['2,0', [2, 0]],
  ['GPU-abcdef01,1', [2, 1]],
  ['0,7,1', [0]],
] as const)('CUDA_VISIBLE_DEVICES=%s', async ([list, indices], t) => {
  const m = simulated(t, { cards: [{ bytes: GiB }, { bytes: GiB }, { bytes: GiB, uuid: 'abcdef01'.repeat(4) }] });
  const { cuda } = await started(m, { CUDA_VISIBLE_DEVICES: list });
  expect(await cuda.must('cuDeviceGetCount', OUT)).toBe(BigInt(indices.length));
  for (const [device, index] of indices.entries()) expect(await cuda.uuid(device)).toBe(await m.judge.nvml.uuid(index));
  expect(await m.used(indices[0])).toBe(300 * MiB);
});

test('the old driver lacks the newer calls', async (t) => {
  const { cuda } = await alone(t, { oldDriver: true });
  expect([await cuda.address('cuMemAllocAsync'), await cuda.address('cuGetProcAddress')]).toEqual([0n, 0n]);
  expect([await cuda.must('cuDriverGetVersion', OUT), (await cuda.alloc(1)).status]).toEqual([11000n, 0]);
});

test('a fault fails the nth calls of its name, and no others', async (t) => {
  const { m, cuda } = await alone(t);
  const counts = m.fault({ call: 'cuMemAlloc', nth: 2, times: 2, fail: 999 });
  await cuda.must('cuMemAllocAsync', OUT, 1, null);
  const results = await Promise.all([1, 2, 3, 4].map(() => cuda.alloc(2 * MiB)));
  expect(results.map(({ status }) => status)).toEqual([0, 999, 999, 0]);
  expect([counts(), await m.used()]).toMatchObject([{ seen: 4, struck: 2 }, 36 * MiB]);
});

test('a process stopped inside a call keeps its memory and blocks no one', async (t) => {
  const { m, cuda, agent } = await alone(t);
  m.sim.fault({ call: 'cuMemAlloc', pid: agent.pid, action: 'stop', after: true });
  const call = cuda.alloc(GiB);
  await eventually(() => isStopped(agent.pid)).toBe(true);
  await (await started(m)).cuda.alloc(GiB);
  expect(await m.used()).toBe(2 * GiB);
  agent.child.process.kill('SIGCONT');
  expect((await call).status).toBe(0);
});

test('a hung call goes on when faults are cleared', async (t) => {
  const { m, cuda } = await alone(t);
  const counts = m.fault({ action: 'hang' });
  const call = cuda.alloc(GiB);
  await eventually(() => counts().struck).toBe(1);
  expect(await m.used()).toBe(0);
  m.sim.clearFaults();
  expect((await call).status).toBe(0);
});

test('a mistake gets a message, and changes nothing', (t) => {
  const { sim, home } = simulated(t);
  const before = sim.truth().cards;
  expect(() => sim.set({ neighbourBytes: GiB, nvml: 'broken' as never })).toThrow(/nvml must be one of ok\|/);
  expect(() => sim.set({ neighbourBytes: -1 })).toThrow(/whole number/);
  expect(() => sim.set({ card: 1, neighbourBytes: GiB })).toThrow(/card must be/);
  expect(() => sim.fault({ call: 'cu"' })).toThrow(/must name a function/);
  expect(() => createMachine(home)).toThrow(/exists/);
  expect(() => createMachine(join(home, 'a'), { cards: Array(17).fill({ bytes: GiB }) })).toThrow(/at most 16/);
  expect(() => createMachine(join(home, 'a'), { cards: [{ bytes: GiB, uuid: 'abc' }] })).toThrow(/not a UUID/);
  expect(sim.truth()).toMatchObject({ cards: before, faults: [] });
  writeFileSync(join(home, 'notes'), 'text');
  expect(() => new Machine(join(home, 'notes')).truth()).toThrow(/not a machine/);
});
