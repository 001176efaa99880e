// Contexts, modules and whatever else no hook sees are charged as overhead, whatever NVML shows of our processes.
import { describe, expect, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import {
  eventually,
  expectRoom,
  expectShown,
  expectTrueUse,
  fill,
  GiB,
  granted,
  KINDS,
  loadBallast,
  MANAGED,
  MiB,
  machine,
  needsPlainProcess,
  OOM,
  pidNamespace,
  simulated,
  slack,
} from '../support';

describe('contexts', () => {
  test.for([
    ['cuCtxCreate_v2', [0, 0]],
    ['cuCtxCreate_v3', [null, 0, 0, 0]],
    ['cuCtxCreate_v4', [null, 0, 0]],
  ] as const)('%s is charged, refused at the limit, and refunded', async ([call, args], t) => {
    const m = await machine(t);
    const { cuda } = await m.start();
    t.skip((await cuda.address(call)) === 0n, `this driver has no ${call}`);
    const contexts = await fill(() => cuda.attempt(call, OUT, ...args), 64);
    expect(contexts.length).toBeGreaterThanOrEqual(Math.floor((GiB - slack) / m.context));
    expect(await m.used()).toBeLessThanOrEqual(m.limit() + slack);
    await expectTrueUse(m, cuda);
    for (const { value } of contexts) await cuda.must('cuCtxDestroy_v2', value);
    await cuda.start();
    await expectRoom(cuda, GiB);
  });

  test('a process that finds no room for its context is refused, and may try again', async (t) => {
    const m = await machine(t);
    const first = await m.start();
    const block = await granted(first.cuda.alloc(GiB - 32 * MiB));
    const { cuda } = m.spawn();
    await expect(cuda.start()).rejects.toThrow(`cuDevicePrimaryCtxRetain failed with error ${OOM}`);
    expect(await m.used()).toBeLessThanOrEqual(m.limit() + slack);
    await first.cuda.free(block);
    await cuda.start();
    await expectRoom(cuda, GiB - m.context);
  });

  test.for([64, 300, 900])('one of %i MiB is granted under a limit that just holds it', async (mib, t) => {
    const m = simulated(t, { contextBytes: mib * MiB });
    await expectRoom((await m.start(m.limit(16 * MiB))).cuda, 16 * MiB);
  });

  test('one that turns out larger than the limit is undone', async (t) => {
    const m = simulated(t, { contextBytes: 2 * GiB, nvmlPids: 'own' });
    await expect(m.spawn(GiB).cuda.start()).rejects.toThrow(`error ${OOM}`);
    expect(await m.used()).toBe(0);
  });
});

test('a module is charged by the tick, and refunded when it is unloaded', async (t) => {
  const m = await machine(t, { processFigures: true });
  const [program, sibling] = await m.pair();
  const module = await loadBallast(program, 256 * MiB);
  expect(await m.used()).toBeGreaterThanOrEqual(m.limit(256 * MiB, 2) - slack);
  await expectTrueUse(m, sibling.cuda);
  await program.cuda.must('cuModuleUnload', module);
  await expectTrueUse(m, sibling.cuda);
});

test('overhead that has just gone causes no refusal', async (t) => {
  const m = await machine(t, { processFigures: true });
  const program = await m.start();
  const module = await loadBallast(program, 768 * MiB);
  await expectTrueUse(m, program.cuda);
  await program.cuda.must('cuModuleUnload', module);
  await granted(program.cuda.alloc(768 * MiB));
});

test('once unseen memory has passed the limit, allocations are refused and queries say that nothing is free', async (t) => {
  const m = await machine(t, { processFigures: true });
  const program = await m.start();
  const { cuda, nvml } = program;
  await granted(cuda.alloc(896 * MiB));
  await loadBallast(program, 256 * MiB);
  await eventually(() => cuda.memoryInfo()).toEqual({ total: m.limit(), free: 0 });
  expect(await nvml.memory(0, 1)).toMatchObject({ total: m.limit(), free: 0, used: m.limit() });
  for (const allocator of KINDS) expect((await allocator.take(cuda, 2 * MiB)).status, allocator.name).toBe(OOM);
});

describe.for(['own', 'host'] as const)('where NVML shows %s PIDs', (nvmlPids) => {
  test('each process is charged its own overhead, and none of a stranger’s', async (t) => {
    const m = simulated(t, { nvmlPids, neighbourBytes: 3 * GiB });
    const stranger = await m.start({ LD_PRELOAD: undefined });
    const [a, b] = await m.pair();
    await granted(stranger.cuda.alloc(GiB));
    await granted(a.cuda.alloc(100 * MiB));
    await a.cuda.must('vgpuSimHiddenMemory', 0, 200 * MiB, 0);
    await b.cuda.must('vgpuSimHiddenMemory', 0, 50 * MiB, 0);
    await m.tick(a);
    await m.tick(b);
    await expectShown(m, a.cuda, m.limit(350 * MiB, 2));
    await a.agent.kill();
    await expectRoom(b.cuda, GiB + m.context - 50 * MiB);
  });

  test('processes that start together each find themselves', async (t) => {
    const m = simulated(t, { nvmlPids, contextMs: 100 });
    const programs = await Promise.all(Array.from({ length: 6 }, () => m.start(6 * GiB)));
    // All grow between the same two ticks, but each by an amount of its own.
    for (const [i, { cuda }] of programs.entries()) await granted(cuda.alloc((i + 1) * 64 * MiB));
    await Promise.all(programs.map((program) => m.tick(program)));
    for (const [i, { cuda }] of programs.entries()) await cuda.must('vgpuSimHiddenMemory', 0, 10 * MiB * 2 ** i, 0);
    await expectTrueUse(m, programs[0]!.cuda);
    needsPlainProcess(t); // under qemu-user the simulator cannot see a kill
    await programs[3]!.agent.kill();
    await expectTrueUse(m, programs[0]!.cuda);
  });

  test('OpenGL’s memory counts once, though the process is in both of NVML’s lists', async (t) => {
    const m = simulated(t, { nvmlPids });
    const { cuda } = await m.start();
    await granted(cuda.alloc(100 * MiB));
    await cuda.must('vgpuSimHiddenMemory', 0, 200 * MiB, 1);
    await expectTrueUse(m, cuda);
    await expectRoom(cuda, GiB - 300 * MiB);
  });
});

describe.for(['none', 'zero'] as const)('where NVML’s process list is "%s"', (nvmlPids) => {
  test('a context is charged at a bounded estimate, the limit holds, and status says so', async (t) => {
    const m = simulated(t, { nvmlPids, neighbourBytes: 3 * GiB });
    const program = await m.start();
    await m.tick(program);
    await fill(() => program.cuda.alloc(16 * MiB), 100);
    expect(await m.peak()).toBeLessThanOrEqual(m.limit());
    expect(await m.used()).toBeGreaterThanOrEqual(m.limit() - 512 * MiB);
    expect((await m.status()).processes[0]!.cards[0]!.overheadEstimated).toBe(true);
  });
});

test('a process in a PID namespace does not take a stranger with its PID for itself', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  const wrapper = pidNamespace(t);
  const stranger = await m.start({ LD_PRELOAD: undefined }, { wrapper });
  await granted(stranger.cuda.alloc(4 * GiB));
  const { cuda } = await m.start(m.limit(), { wrapper });
  await granted(cuda.alloc(512 * MiB));
  await expectRoom(cuda, 512 * MiB);
});

test('managed memory, which NVML may leave out, does not hide overhead', async (t) => {
  const m = await machine(t, { processFigures: true });
  const program = await m.start();
  expect((await MANAGED.take(program.cuda, 512 * MiB)).status).toBe(0);
  await loadBallast(program, 128 * MiB);
  await expectTrueUse(m, program.cuda);
  await expectRoom(program.cuda, 384 * MiB);
});

test('allocations that overlap slow samples are not mistaken for overhead', async (t) => {
  const m = simulated(t, { nvmlLatencyUs: 20_000 });
  const program = await m.start();
  let ticking = true;
  const ticks = m.tick(program).finally(() => (ticking = false));
  while (ticking) await program.cuda.must('cuMemFree_v2', await granted(program.cuda.alloc(GiB)));
  await ticks;
  await expectRoom(program.cuda, GiB);
});
