// Stream-ordered allocation: the charge is what a pool holds, not what was asked of it.
import { expect, test } from 'vitest';
import { type Cuda, OUT } from '../../lib/harness/agent';
import {
  CU,
  createPool,
  createStream,
  defaultPool,
  expectAbout,
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  KINDS,
  keepInPool,
  MiB,
  machine,
  OOM,
  poolProps,
  simulated,
  slack,
} from '../support';

const fromPool = (cuda: Cuda, pool: bigint, bytes: number) =>
  cuda.attempt('cuMemAllocFromPoolAsync', OUT, bytes, pool, null);

async function cycle(cuda: Cuda, pool: bigint, bytes: number) {
  await cuda.must('cuMemFreeAsync', await granted(fromPool(cuda, pool, bytes)), null);
  await cuda.must('cuCtxSynchronize');
}

const POOLS = [
  { name: 'the default pool', get: defaultPool },
  { name: 'an own pool', get: createPool },
];

test.for(POOLS)('what $name keeps after a free stays charged until it is trimmed', async ({ get }, t) => {
  const m = await machine(t);
  const [{ cuda }, sibling] = await m.pair();
  const pool = await get(cuda);
  await keepInPool(cuda, pool);
  await cycle(cuda, pool, 768 * MiB);
  expectAbout(await m.used(), m.limit(768 * MiB, 2));
  await expectRoom(sibling.cuda, 256 * MiB);
  await cuda.must('cuMemPoolTrimTo', pool, 256 * MiB);
  await expectRoom(sibling.cuda, m.limit(GiB, 2) - (await m.used()));
  await cuda.must('cuMemPoolTrimTo', pool, 0);
  await expectRoom(sibling.cuda, GiB);
});

test.for([0, 256])(
  'a pool shrinks to a threshold of %i MiB at a synchronise, and its charge follows',
  async (mib, t) => {
    const m = await machine(t);
    const [{ cuda }, sibling] = await m.pair();
    const pool = await defaultPool(cuda);
    await keepInPool(cuda, pool, mib * MiB);
    await cycle(cuda, pool, 768 * MiB);
    expect(await m.used()).toBeLessThanOrEqual(m.limit(mib * MiB, 2) + slack);
    await expectTrueUse(m, sibling.cuda);
  },
);

test('a warm pool serves its process when the limit is full, and may grow to the limit', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const pool = await defaultPool(cuda);
  await keepInPool(cuda, pool);
  await cycle(cuda, pool, 768 * MiB);
  await cycle(cuda, pool, 768 * MiB);
  await cycle(cuda, pool, 960 * MiB);
  expect((await fromPool(cuda, pool, GiB + 64 * MiB)).status).toBe(OOM);
  expect(await m.used()).toBeLessThanOrEqual(m.limit() + slack);
});

test.for(KINDS)('what a pool has spare is trimmed before $name is refused', async (allocator, t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const pool = await createPool(cuda);
  await keepInPool(cuda, pool);
  await cycle(cuda, pool, 768 * MiB);
  expect((await allocator.take(cuda, 768 * MiB)).status).toBe(0);
  expect(await m.used()).toBeLessThanOrEqual(m.limit() + slack);
});

test('a pool that shrank unseen is charged again as it grows back', async (t) => {
  const m = await machine(t);
  const [{ cuda }, sibling] = await m.pair();
  const pool = await defaultPool(cuda);
  await cycle(cuda, pool, 768 * MiB);
  await granted(fromPool(cuda, pool, 768 * MiB));
  await expectRoom(sibling.cuda, 256 * MiB);
});

test('a destroyed pool is refunded', async (t) => {
  const m = await machine(t);
  const [{ cuda }, sibling] = await m.pair();
  const pool = await createPool(cuda);
  await keepInPool(cuda, pool);
  await cycle(cuda, pool, 768 * MiB);
  await cuda.must('cuMemPoolDestroy', pool);
  await expectRoom(sibling.cuda, GiB);
});

test('a pool destroyed with a live block is charged until that is freed', async (t) => {
  const m = await machine(t);
  const [program, sibling] = await m.pair();
  const { cuda } = program;
  const pool = await createPool(cuda);
  const pointer = await granted(fromPool(cuda, pool, 768 * MiB));
  await cuda.must('cuMemPoolDestroy', pool);
  await m.tick(program);
  await expectRoom(sibling.cuda, 256 * MiB);
  await cuda.must('cuMemFreeAsync', pointer, null);
  await cuda.must('cuCtxSynchronize');
  await expectRoom(cuda, GiB);
});

test.for([
  ['cuMemAllocAsync', 'cuMemFree_v2'],
  ['cuMemAlloc_v2', 'cuMemFreeAsync'],
  ['cuMemAlloc_v2', 'cuMemFreeAsync_ptsz'],
  ['cuMemAllocAsync_ptsz', 'cuMemFreeAsync'],
] as const)('a pointer from %s is refunded by %s', async ([alloc, free], t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const pointer = await cuda.must(alloc, OUT, 768 * MiB, null);
  await cuda.must('cuCtxSynchronize');
  await cuda.must(free, pointer, null);
  await cuda.must('cuCtxSynchronize');
  await expectRoom(cuda, GiB);
});

test('a pool of host memory is not charged', async (t) => {
  const m = simulated(t);
  const { cuda } = await m.start();
  const pool = await cuda.must('cuMemPoolCreate', OUT, poolProps(0, CU.CU_MEM_LOCATION_TYPE_HOST_NUMA));
  await granted(fromPool(cuda, pool, 2 * GiB));
  await expectRoom(cuda, GiB);
});

test('10,000 cycles leave no drift', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const stream = await createStream(cuda);
  for (let round = 0; round < 100; round++) {
    const sizes = Array.from({ length: 100 }, (_, i) => 1 + (((round * 100 + i) * 7919 * 131) % (8 * MiB)));
    const pointers = await Promise.all(sizes.map((bytes) => cuda.must('cuMemAllocAsync', OUT, bytes, stream)));
    await Promise.all(pointers.map((pointer) => cuda.must('cuMemFreeAsync', pointer, stream)));
    if (round % 3 === 0) await cuda.must('cuStreamSynchronize', stream);
  }
  await expectTrueUse(m, cuda);
  await expectRoom(cuda, GiB);
});

test('a pool that will not say what it keeps is charged for what is live, and leaks nothing', async (t) => {
  const m = simulated(t);
  m.fault({ call: 'cuMemPoolGetAttribute', fail: 801, times: 0 });
  const { cuda } = await m.start();
  const pool = await createPool(cuda);
  for (let i = 0; i < 100; i++) await cycle(cuda, pool, MiB);
  await granted(fromPool(cuda, pool, 768 * MiB));
  expect((await fromPool(cuda, pool, 512 * MiB)).status).toBe(OOM);
  await expectRoom(cuda, 256 * MiB);
});
