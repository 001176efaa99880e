// All that a query shows as free can be had at that moment, and a card on which nothing moves costs no process list.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { type Cuda, OUT } from '../../lib/harness/agent';
import {
  ALLOCATORS,
  type Block,
  CU,
  createPhysical,
  eventually,
  expectAbout,
  expectRoom,
  GiB,
  granted,
  KINDS,
  limited,
  loadBallast,
  MiB,
  machine,
  OOM,
  onGpu,
  page,
  simulated,
  slack,
} from '../support';

const WHOLE_BLOCKS: Record<string, (cuda: Cuda, bytes: number) => Promise<{ status: number }>> = {
  plain: (cuda, bytes) => cuda.alloc(bytes),
  managed: (cuda, bytes) => cuda.attempt('cuMemAllocManaged', OUT, bytes, CU.CU_MEM_ATTACH_GLOBAL),
  physical: createPhysical,
};

test('one block of exactly the free figure is granted, under any limit and after any history', async (t) => {
  t.skip(onGpu, 'needs the simulator'); // inside the property, the reason would be lost
  const step = fc.record({
    who: fc.nat(1),
    does: fc.constantFrom('allocate', 'allocate', 'small', 'release', 'unseen', 'neighbour'),
    allocator: fc.constantFrom(...KINDS),
    bytes: fc.integer({ min: 1, max: 200 * MiB }),
  });
  const history = fc.record({
    room: fc.integer({ min: 64 * MiB, max: 2 * GiB }),
    steps: fc.array(step, { maxLength: 16, size: 'max' }),
    kind: fc.constantFrom(...Object.keys(WHOLE_BLOCKS)),
  });
  const property = fc.asyncProperty(history, async ({ room, steps, kind }) => {
    const m = simulated(t, { cards: [{ bytes: 4 * GiB }] });
    const limit = m.limit(room, 2);
    const programs = [await m.start(limit), await m.start(limit)];
    const { cuda } = programs[0]!;
    const held: Block[] = [];
    for (const { who, does, allocator, bytes } of steps) {
      const actor = programs[who]!.cuda;
      if (does === 'small') await actor.alloc(1 + (bytes % (3 * MiB)));
      if (does === 'release') await held.splice(bytes % (held.length || 1), 1)[0]?.release();
      if (does === 'unseen' && m.hasProcessFigures) await actor.call('vgpuSimHiddenMemory', 0, bytes, 0);
      if (does === 'neighbour') m.sim.set({ neighbourBytes: Math.min(bytes * 10, m.sim.truth().cards[0]!.freeBytes) });
      if (does !== 'allocate') continue;
      // Near the limit an allocation may be refused, and a full card fails the steps that lead up to one.
      const block = await allocator.take(actor, Math.ceil(bytes / (2 * MiB)) * 2 * MiB).catch(() => undefined);
      if (block?.status === 0) held.push(block);
    }
    const { free } = await cuda.memoryInfo();
    if (free > 0) {
      expect((await WHOLE_BLOCKS[kind]!(cuda, free)).status, `${free} bytes`).toBe(0);
      expect(await m.used()).toBeLessThanOrEqual(limit);
    }
    await Promise.all(programs.map(({ agent }) => agent.kill()));
  });
  await fc.assert(property, { numRuns: 60, seed: Number(process.env.VGPU_TEST_SEED || 1), endOnFailure: true });
}, 360_000);

test.for(Object.keys(WHOLE_BLOCKS))('under an odd limit, the free figure is the largest %s block', async (kind, t) => {
  const m = await machine(t);
  const { cuda } = await m.start(m.limit(GiB + 1_234_567));
  const { free } = await cuda.memoryInfo();
  expectAbout(free, GiB);
  expect((await WHOLE_BLOCKS[kind]!(cuda, free + page + slack)).status).toBe(OOM);
  expect((await WHOLE_BLOCKS[kind]!(cuda, free)).status).toBe(0);
});

describe('memory that no hook sees shows at once', () => {
  test.for(['cuMemGetInfo', 'NVML'])('in %s, as it comes and as it goes', async (query, t) => {
    const m = await machine(t, { processFigures: true });
    const program = await m.start();
    const free = async () => (await (query === 'NVML' ? program.nvml.memory() : program.cuda.memoryInfo())).free;
    // No tick could keep up with this many.
    for (let round = 0; round < 5; round++) {
      const before = await free();
      const module = await loadBallast(program, 256 * MiB);
      expectAbout(before - (await free()), 256 * MiB);
      await program.cuda.must('cuModuleUnload', module);
      expectAbout(await free(), before);
    }
  });

  test.for(['its own', 'a sibling’s'])(
    'so a program that takes the rest stays within the limit: %s',
    async (whose, t) => {
      const m = await machine(t, { processFigures: true });
      const [program, sibling] = await m.pair();
      // Where NVML lists the host's PIDs, a first allocation is what tells the others which is the sibling's.
      await granted(sibling.cuda.alloc(64 * MiB));
      await m.tick(sibling);
      await loadBallast(whose === 'its own' ? program : sibling, 512 * MiB);
      sibling.agent.child.process.kill('SIGSTOP'); // so that its own tick can't help
      const { free } = await program.cuda.memoryInfo();
      expectAbout(free, 448 * MiB);
      expect((await program.cuda.alloc(free + page + slack)).status).toBe(OOM);
      await granted(program.cuda.alloc(free));
      expect(await m.used()).toBeLessThanOrEqual(m.limit(GiB, 2) + slack);
    },
  );
});

test('a sibling’s unseen memory shows to a process that has only a context, under the host’s PIDs', async (t) => {
  const m = simulated(t, { nvmlPids: 'host' });
  const [{ cuda }, sibling] = await m.pair();
  await granted(sibling.cuda.alloc(64 * MiB));
  await m.tick(sibling);
  await loadBallast(sibling, 512 * MiB);
  sibling.agent.child.process.kill('SIGSTOP');
  expectAbout((await cuda.memoryInfo()).free, 448 * MiB);
});

test('a sibling’s unseen memory shows while one of its calls is in flight', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  const [{ cuda }, sibling] = await m.pair();
  await loadBallast(sibling, 512 * MiB);
  const fault = m.fault({ call: 'cuMemAlloc', pid: sibling.agent.pid, action: 'stop' });
  sibling.cuda.alloc(64 * MiB).catch(() => {});
  await eventually(() => fault().struck).toBe(1);
  expect((await cuda.memoryInfo()).free).toBeLessThanOrEqual(512 * MiB);
});

test('unseen memory is charged to a process that never stops allocating, though NVML’s lists are slow', async (t) => {
  const m = simulated(t, { nvmlPids: 'own', nvmlListUs: 20_000 });
  const program = await m.start();
  const cycle = async () => {
    const { status, value } = await program.cuda.alloc(896 * MiB);
    return status || program.cuda.free(value);
  };
  await loadBallast(program, 256 * MiB);
  const deadline = Date.now() + 20_000;
  while ((await cycle()) === 0) expect(Date.now(), 'the block is still granted').toBeLessThan(deadline);
  await expectRoom(program.cuda, 768 * MiB);
});

test('unseen memory that a neighbour’s free cancels out is charged once the process runs', async (t) => {
  const m = simulated(t, { nvmlPids: 'own', neighbourBytes: 512 * MiB });
  const program = await m.start();
  for (let i = 0; i < 2; i++) await m.tick(program);
  const fault = m.fault({ call: 'nvmlDeviceGetMemoryInfo', pid: program.agent.pid, action: 'hang' });
  await eventually(() => fault().struck).toBe(1); // so that no tick comes between the two
  m.sim.set({ neighbourBytes: 0 });
  await loadBallast(program, 512 * MiB);
  m.sim.clearFaults();
  const { value: scratch } = await program.agent.call('malloc', 64 * MiB);
  const run = async () => {
    await program.agent.call('memset', scratch, 1, 64 * MiB);
    return (await program.cuda.memoryInfo()).free;
  };
  await eventually(run).toBe(512 * MiB);
});

test('a neighbour’s memory is not taken for unseen memory', async (t) => {
  const m = await machine(t);
  const [{ cuda }, neighbour] = [await m.start(), await m.start({ LD_PRELOAD: undefined })];
  const { free } = await cuda.memoryInfo();
  await granted(neighbour.cuda.alloc(512 * MiB));
  expect((await cuda.memoryInfo()).free).toBe(free);
});

describe.for(['own', 'host', 'sandbox', 'none'] as const)(
  'where NVML’s lists are "%s", none is asked for',
  (nvmlPids) => {
    test('by an idle tick, nor by a query after the group’s own calls', async (t) => {
      const m = simulated(t, { nvmlPids, managedResident: 'start' });
      const [program, sibling] = await m.pair();
      for (const allocator of ALLOCATORS) await allocator.take(program.cuda, 2 * MiB);
      await program.cuda.memoryInfo();
      for (let i = 0; i < 2; i++) await Promise.all([m.tick(program), m.tick(sibling)]);
      await program.cuda.memoryInfo();
      const lists = m.fault({ call: 'nvmlDeviceGetComputeRunning*', action: 'count', times: 0 });
      await Promise.all([m.tick(program), m.tick(sibling)]);
      expect(lists().seen, 'idle').toBe(0);
      for (let i = 0; i < 100; i++) {
        const block = await granted(sibling.cuda.alloc(4 * MiB));
        await program.cuda.memoryInfo();
        await sibling.cuda.free(block);
      }
      expect(lists().seen, 'busy: only ticks ask').toBeLessThan(50);
    });
  },
);

describe('where NVML sees only a small part of what CUDA can use', () => {
  test.for(['CUDA', 'NVML', 'another process’s NVML'])(
    'a percentage is of CUDA’s total, when %s comes first',
    async (first, t) => {
      const m = simulated(t, { cards: [{ bytes: 16 * GiB }], nvmlTotalBytes: 512 * MiB, reservedBytes: 0 });
      const program = m.spawn(limited('50%'));
      if (first !== 'CUDA') await (first === 'NVML' ? program : m.spawn(limited('50%'))).nvml.memory();
      await program.cuda.start();
      const { total, free } = await program.cuda.memoryInfo();
      expect(total).toBe(8 * GiB);
      await granted(program.cuda.alloc(free));
      expect(8 * GiB - (await m.used())).toBeLessThan(page + slack);
      expect((await m.status()).cards[0]!.memoryLimitBytes).toBe(8 * GiB);
      expect(await program.nvml.processes()).toMatchObject([{ bytes: (await program.nvml.memory()).total }]);
    },
  );
});
