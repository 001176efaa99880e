// The simulator's model of memory, with no shim.
import { expect, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import {
  arrayShape,
  buildGraph,
  CU,
  captureGraph,
  createPhysical,
  createPool,
  createStream,
  defaultPool,
  exportHandle,
  GiB,
  importHandle,
  instantiate,
  KiB,
  keepInPool,
  MiB,
  map,
  pack,
  sendDescriptor,
} from '../support';
import { alone, started } from './support';

test('small blocks share pages, large ones round up, and addresses are reused', async (t) => {
  const { m, cuda } = await alone(t);
  const small = [await cuda.alloc(4 * KiB), await cuda.alloc(MiB), await cuda.alloc(1)].map(({ value }) => value);
  expect(new Set(small.map((address) => address >> 21n)).size).toBe(1);
  const large = await cuda.alloc(MiB + 1);
  expect(await m.used()).toBe(4 * MiB);
  for (const address of [small[0]!, large.value])
    expect([await cuda.free(address), await cuda.free(address)]).toEqual([0, 1]);
  expect([(await cuda.alloc(4 * KiB)).value, await cuda.alloc(2 * MiB)]).toEqual([small[0], large]);
  for (const address of [...small, large.value]) await cuda.free(address);
  expect([await m.used(), await m.peak()]).toEqual([0, 4 * MiB]);
  expect(await cuda.must('cuMemAllocPitch_v2', Buffer.alloc(8), OUT, 16, 8192, 4)).toBe(512n);
  expect(await m.used()).toBe(4 * MiB);
});

test('a card of terabytes fills exactly, beside a neighbour', async (t) => {
  const { cuda } = await alone(t, { cards: [{ bytes: 4096 * GiB }], neighbourBytes: GiB, reservedBytes: GiB });
  expect(await cuda.memoryInfo()).toEqual({ total: 4095 * GiB, free: 4094 * GiB });
  expect(await cuda.call('cuMemGetInfo_v2', null, null)).toBe(0);
  for (const bytes of [4094 * GiB + 1, 2n ** 64n - 1n]) expect((await cuda.alloc(bytes)).status).toBe(2);
  expect([(await cuda.alloc(4094 * GiB)).status, (await cuda.alloc(1)).status]).toEqual([0, 2]);
});

test('a reset frees linear memory, arrays and modules, but not pool or cuMemCreate memory', async (t) => {
  const { cuda, card } = await alone(t, { contextBytes: 10 * MiB, moduleBytes: 6 * MiB });
  await cuda.alloc(KiB);
  await cuda.must('cuMemAllocManaged', OUT, 4 * MiB, CU.CU_MEM_ATTACH_GLOBAL);
  await cuda.must('cuArray3DCreate_v2', OUT, arrayShape(1, 8185));
  await cuda.must('cuModuleLoadData', OUT, 'any');
  await cuda.must('cuMemAllocAsync', OUT, 1, null);
  await createPhysical(cuda, 8 * MiB);
  await createPhysical(cuda, GiB, { onHost: true });
  expect(card().processes).toMatchObject([{ usedBytes: 66 * MiB, nvmlBytes: 62 * MiB, contexts: 1 }]);
  await cuda.must('cuDevicePrimaryCtxReset_v2', 0);
  expect(card().processes).toMatchObject([{ usedBytes: 40 * MiB, kinds: { pool: 32 * MiB, virtual: 8 * MiB } }]);
  expect((await cuda.alloc(1)).status).toBe(709);
});

test('a pool shrinks to its threshold at a synchronise, and outlives its handle', async (t) => {
  const { m, cuda } = await alone(t);
  const pool = await createPool(cuda);
  await keepInPool(cuda, pool, 64 * MiB);
  await cuda.free(await cuda.must('cuMemAllocFromPoolAsync', OUT, 100 * MiB, pool, null));
  expect(await m.used()).toBe(128 * MiB);
  await cuda.must('cuCtxSynchronize');
  expect(await m.used()).toBe(64 * MiB);
  const block = await cuda.must('cuMemAllocFromPoolAsync_ptsz', OUT, MiB, pool, null);
  await cuda.must('cuMemPoolTrimTo', pool, 0);
  await cuda.must('cuMemPoolDestroy', pool);
  expect(await m.used()).toBe(32 * MiB);
  await cuda.must('cuMemFreeAsync', block, null);
  expect(await m.used()).toBe(0);
});

test('cuMemCreate memory lives until its last handle and mapping go', async (t) => {
  const { m, cuda } = await alone(t);
  const handles = [(await createPhysical(cuda, 4 * MiB)).value, (await createPhysical(cuda, 4 * MiB)).value];
  const start = await map(cuda, 4 * MiB, ...handles);
  for (const handle of handles) await cuda.must('cuMemRelease', handle);
  const retained = await cuda.must('cuMemRetainAllocationHandle', OUT, start + BigInt(7 * MiB));
  expect([retained, await m.used(), await cuda.call('cuMemUnmap', start, 6 * MiB)]).toEqual([handles[1], 8 * MiB, 1]);
  await cuda.must('cuMemUnmap', start, 8 * MiB);
  expect(await m.used()).toBe(4 * MiB);
  await cuda.must('cuMemRelease', retained);
  expect(await m.used()).toBe(0);
});

test('exported memory outlives its maker, through a descriptor and then an import', async (t) => {
  const { m, cuda, agent, card } = await alone(t);
  const other = await started(m);
  const { value } = await createPhysical(cuda, 8 * MiB, { exportable: true });
  const descriptor = await sendDescriptor(agent, await exportHandle(cuda, value), other.agent);
  expect(card()).toMatchObject({ usedBytes: 8 * MiB, peakBytes: 8 * MiB, processes: [{ nvmlBytes: 8 * MiB }, {}] });
  await agent.kill();
  const imported = await importHandle(other.cuda, descriptor);
  await other.agent.call('close', descriptor);
  expect(card()).toMatchObject({ usedBytes: 8 * MiB, processes: [{ nvmlBytes: 8 * MiB }] });
  await other.cuda.must('cuMemRelease', imported);
  expect(await m.used()).toBe(0);
});

test('only a deferred array tells its size, and it keeps what is mapped into it', async (t) => {
  const { m, cuda } = await alone(t);
  const needs = Buffer.alloc(32);
  const plain = await cuda.must('cuArray3DCreate_v2', OUT, arrayShape(1, 1));
  expect(await cuda.call('cuArrayGetMemoryRequirements', needs, plain, 0)).toBe(1);
  await cuda.must('cuArrayDestroy', plain);
  const array = await cuda.must('cuArray3DCreate_v2', OUT, arrayShape(33, 9, 0, CU.CUDA_ARRAY3D_DEFERRED_MAPPING));
  await cuda.must('cuArrayGetMemoryRequirements', needs, array, 0);
  expect([needs.readBigUInt64LE(), await m.used()]).toEqual([1024n * 16n, 0]);
  const { value } = await createPhysical(cuda, 2 * MiB);
  const binding = {
    'resource.array': array,
    memOperationType: CU.CU_MEM_OPERATION_TYPE_MAP,
    'memHandle.memHandle': value,
  };
  await cuda.must('cuMemMapArrayAsync', pack('CUarrayMapInfo', binding), 1, null);
  await cuda.must('cuMemRelease', value);
  expect(await m.used()).toBe(2 * MiB);
  await cuda.must('cuArrayDestroy', array);
  expect(await m.used()).toBe(0);
});

test('graphs take memory at upload or launch, share it, and keep it until a trim', async (t) => {
  const { m, cuda } = await alone(t);
  const scratch = await instantiate(cuda, (await captureGraph(cuda, 40 * MiB, { scratch: true })).graph);
  const { graph, value } = await buildGraph(cuda, 10 * MiB);
  const keeper = await instantiate(cuda, graph);
  expect(await m.used()).toBe(0);
  await cuda.must('cuGraphUpload', scratch, null);
  expect([await cuda.call('cuGraphLaunch', keeper, null), await cuda.call('cuGraphLaunch', keeper, null)]).toEqual([
    0, 1,
  ]);
  expect(await m.used()).toBe(64 * MiB);
  await cuda.must('cuDeviceGraphMemTrim', 0);
  expect([await m.used(), await cuda.free(value), await cuda.free(value)]).toEqual([32 * MiB, 0, 1]);
  await cuda.must('cuDeviceGraphMemTrim', 0);
  expect(await m.used()).toBe(0);
});

test.for([
  ['GLOBAL', 0, 'GLOBAL', true],
  ['GLOBAL', 1, 'GLOBAL', true],
  ['GLOBAL', 1, 'THREAD_LOCAL', false],
  ['GLOBAL', 0, 'RELAXED', false],
  ['THREAD_LOCAL', 0, 'GLOBAL', true],
  ['THREAD_LOCAL', 1, 'GLOBAL', false],
  ['RELAXED', 0, 'GLOBAL', false],
] as const)('a %s capture, and a pool query on thread %i in mode %s', async ([capture, thread, mode, breaks], t) => {
  const { cuda, agent } = await alone(t);
  const [stream, pool] = [await createStream(cuda), await defaultPool(cuda)];
  const call = async (name: string, ...args: (bigint | number | Buffer)[]) =>
    (await (thread ? agent.thread(thread) : agent).call(await cuda.address(name), ...args)).status;
  await cuda.must('cuStreamBeginCapture_v2', stream, CU[`CU_STREAM_CAPTURE_MODE_${capture}`]);
  await call('cuThreadExchangeStreamCaptureMode', Buffer.from([CU[`CU_STREAM_CAPTURE_MODE_${mode}`], 0, 0, 0]));
  const query = await call('cuMemPoolGetAttribute', pool, CU.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, Buffer.alloc(8));
  expect([query, (await cuda.attempt('cuStreamEndCapture', stream, OUT)).status]).toEqual(breaks ? [900, 901] : [0, 0]);
});
