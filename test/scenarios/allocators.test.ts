// However memory is obtained, the card's own figure stays within the limit, and what fits is granted.
import { describe, expect, test } from 'vitest';
import { type Cuda, OUT } from '../../lib/harness/agent';
import {
  ALLOCATORS,
  arrayShape,
  CU,
  eventually,
  expectRoom,
  expectTrueUse,
  fill,
  GiB,
  granted,
  inPool,
  KINDS,
  KiB,
  MiB,
  machine,
  OOM,
  onGpu,
  page,
  shown,
  simulated,
  slack,
  words,
} from '../support';

test.for(ALLOCATORS)('$name fills the limit, stops there, and gives it all back', async (allocator, t) => {
  const m = await machine(t);
  const [{ cuda }, sibling] = await m.pair();
  const blocks = await fill(() => allocator.take(cuda, 192 * MiB), 8);
  expect(blocks).toHaveLength(5);
  expect(await m.used()).toBeLessThanOrEqual(m.limit(GiB, 2) + slack);
  expect((await sibling.cuda.alloc(192 * MiB)).status).toBe(OOM);
  for (const block of blocks.reverse()) await block.release();
  await expectTrueUse(m, sibling.cuda);
  await expectRoom(sibling.cuda, GiB);
});

// Reconciling would make up for a hook that charged too little, so here NVML shows no process.
test.for(ALLOCATORS)('$name is charged by its hook alone, exactly and at once', async (allocator, t) => {
  const m = simulated(t, { nvmlPids: 'none' });
  const { cuda } = await m.start(4 * GiB);
  const estimateError = (await shown(m, cuda)) - m.context;
  const block = await allocator.take(cuda, 100 * MiB);
  expect(block.status).toBe(0);
  expect(await shown(m, cuda)).toBe((await m.used()) + estimateError);
  await block.release();
  await eventually(() => shown(m, cuda)).toBe(m.context + estimateError);
});

test('status breaks use down by kind', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  const { cuda } = await m.start();
  for (const [i, allocator] of KINDS.entries()) expect((await allocator.take(cuda, (i + 1) * 32 * MiB)).status).toBe(0);
  const { context, module, hidden, ...kinds } = m.sim.truth().cards[0]!.processes[0]!.kinds;
  expect((await m.status()).cards[0]!.kindBytes).toEqual({ ...kinds, vulkan: 0, overhead: context + module + hidden });
});

describe('small and awkward blocks', () => {
  const array =
    (call: string, shape: Buffer, levels = 0) =>
    (cuda: Cuda) =>
      cuda.attempt(call, OUT, shape, levels);
  const pitched = (width: number, height: number) => (cuda: Cuda) =>
    cuda.attempt('cuMemAllocPitch_v2', OUT, words(0), width, height, 4);
  const BLOCKS: [string, number, (cuda: Cuda) => Promise<{ status: number }>][] = [
    ['1 MiB + 1', GiB, (cuda) => cuda.alloc(MiB + 1)],
    ['2 MiB + 1', GiB, (cuda) => cuda.alloc(2 * MiB + 1)],
    ['700 KiB', 256 * MiB, (cuda) => cuda.alloc(700 * KiB)],
    ['4 KiB', 8 * MiB, (cuda) => cuda.alloc(4 * KiB)],
    ['pitched, 16 bytes wide', GiB, pitched(16, 16384)],
    ['pitched, 513 bytes wide and small', 64 * MiB, pitched(513, 100)],
    ['1 MiB + 1 from a pool', 256 * MiB, (cuda) => cuda.attempt('cuMemAllocAsync', OUT, MiB + 1, null)],
    ['a tiny array', 8 * MiB, array('cuArray3DCreate_v2', arrayShape(3, 3))],
    ['a 1D array', 64 * MiB, array('cuArray3DCreate_v2', arrayShape(5000, 0))],
    ['a narrow array', 256 * MiB, array('cuArray3DCreate_v2', arrayShape(1, 4097))],
    ['a flat 3D array', 256 * MiB, array('cuArray3DCreate_v2', arrayShape(33, 1, 257))],
    ['a layered array', 256 * MiB, array('cuArray3DCreate_v2', arrayShape(100, 100, 9, CU.CUDA_ARRAY3D_LAYERED))],
    ['a cube map', 256 * MiB, array('cuArray3DCreate_v2', arrayShape(129, 129, 6, CU.CUDA_ARRAY3D_CUBEMAP))],
    ['a small mipmap', 32 * MiB, array('cuMipmappedArrayCreate', arrayShape(32, 32), 6)],
    ['a 3D mipmap', 256 * MiB, array('cuMipmappedArrayCreate', arrayShape(65, 65, 65), 7)],
  ];

  test.for(BLOCKS)('%s: real use fills the limit and stays within it', async ([name, room, take], t) => {
    const m = await machine(t);
    const { cuda } = await m.start();
    if (room < GiB) await granted(cuda.alloc(GiB - room - slack));
    const before = await m.used();
    const blocks = await fill(() => take(cuda), 100_000);
    const used = await m.used();
    expect(used).toBeLessThanOrEqual(m.limit() + slack);
    const each = (used - before) / blocks.length;
    expect(m.limit() - used, 'room left at the refusal').toBeLessThan(
      Math.max(each, name.includes('pool') ? inPool(1) : page) + slack,
    );
  });

  test('a page is refunded when its last block goes, and its holes are reused at the limit', async (t) => {
    const m = simulated(t, { addressReuse: true });
    const { cuda } = await m.start();
    await granted(cuda.alloc(GiB - page));
    const [first, ...rest] = await fill(() => cuda.alloc(64 * KiB), 100);
    for (const { value } of rest) await cuda.must('cuMemFree_v2', value);
    expect(await shown(m, cuda)).toBe(m.limit());
    await cuda.must('cuMemFree_v2', await granted(cuda.alloc(64 * KiB)));
    await cuda.must('cuMemFree_v2', first!.value);
    await expectRoom(cuda, page);
  });

  test.for(['CUDA_ARRAY3D_SPARSE', 'CUDA_ARRAY3D_DEFERRED_MAPPING'] as const)(
    '%s has no memory to charge',
    async (flag, t) => {
      const { cuda } = await (await machine(t)).start();
      await cuda.must('cuArray3DCreate_v2', OUT, arrayShape(16384, 16384, 0, CU[flag]));
      await expectRoom(cuda, GiB);
    },
  );
});

test.for(KINDS)('two processes ask for 600 MiB at once by $name: exactly one wins', async (allocator, t) => {
  const m = await machine(t);
  const programs = await m.pair();
  if (!onGpu)
    m.fault({
      call: allocator.kind === 'graph' ? 'cuGraphLaunch' : allocator.name.split(',')[0],
      delayMs: 1,
      times: 0,
    });
  // A pool or a graph that has shrunk is charged until its process's next tick, so those have few rounds.
  const rounds = allocator.kind === 'pool' || allocator.kind === 'graph' ? 3 : 100;
  for (let round = 0; round < rounds; round++) {
    const blocks = await Promise.all(programs.map(({ cuda }) => allocator.take(cuda, 600 * MiB)));
    expect(blocks.map(({ status }) => status).sort(), `round ${round}`).toEqual([0, OOM]);
    await blocks.find(({ status }) => status === 0)!.release();
    if (rounds < 100) await expectTrueUse(m, programs[0].cuda);
  }
  expect(await m.peak()).toBeLessThanOrEqual(m.limit(GiB, 2));
});
