// A graph's memory is taken when it is uploaded or launched, and kept until a trim. No call of ours breaks a capture.
import { describe, expect, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import {
  buildGraph,
  CU,
  captureGraph,
  createPhysical,
  createStream,
  defaultPool,
  expectAbout,
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  inGraphs,
  instantiate,
  keepInPool,
  loadBallast,
  type Machine,
  MiB,
  machine,
  OOM,
  type Program,
  pack,
  simulated,
  slack,
  words,
} from '../support';

const scratchGraph = async (cuda: Cuda, bytes: number) =>
  instantiate(cuda, (await captureGraph(cuda, bytes, { scratch: true })).graph);

async function run(cuda: Cuda, graph: bigint) {
  await cuda.must('cuGraphLaunch', graph, null);
  await cuda.must('cuCtxSynchronize');
}

test('a graph that has not run costs nothing', async (t) => {
  const { cuda } = await (await machine(t)).start();
  await instantiate(cuda, (await buildGraph(cuda, 2 * GiB)).graph);
  await scratchGraph(cuda, 2 * GiB);
  await expectRoom(cuda, GiB);
});

test.for(['cuGraphUpload', 'cuGraphUpload_ptsz', 'cuGraphLaunch'])(
  '%s is refused until there is room',
  async (call, t) => {
    const m = await machine(t);
    const { cuda } = await m.start();
    const graph = await scratchGraph(cuda, 768 * MiB);
    const obstacle = await granted(cuda.alloc(512 * MiB));
    expect(await cuda.call(call, graph, null)).toBe(OOM);
    expectAbout(await m.used(), m.limit(512 * MiB));
    await cuda.must('cuMemFree_v2', obstacle);
    await cuda.must(call, graph, null);
    await expectTrueUse(m, cuda);
  },
);

test('scratch memory is charged once over many launches, and until the trim', async (t) => {
  const m = await machine(t);
  const [{ cuda }, sibling] = await m.pair();
  const graph = await scratchGraph(cuda, 768 * MiB);
  for (let i = 0; i < 20; i++) await run(cuda, graph);
  await cuda.must('cuGraphExecDestroy', graph);
  await expectRoom(sibling.cuda, m.limit(GiB, 2) - (await m.used()));
  await cuda.must('cuDeviceGraphMemTrim', 0);
  await expectRoom(sibling.cuda, GiB);
});

test('graphs that take turns share their memory', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const graphs = [await scratchGraph(cuda, 768 * MiB), await scratchGraph(cuda, 640 * MiB)];
  for (const graph of [...graphs, ...graphs]) await run(cuda, graph);
  await expectTrueUse(m, cuda);
  expect(await m.used()).toBeLessThanOrEqual(m.limit() + slack);
});

test('a graph that reuses one block’s room is granted at its peak, not its sum', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const stream = await createStream(cuda);
  await cuda.must('cuStreamBeginCapture_v2', stream, CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (let i = 0; i < 4; i++) {
    await cuda.must('cuMemFreeAsync', await cuda.must('cuMemAllocAsync', OUT, 512 * MiB, stream), stream);
  }
  await run(cuda, await instantiate(cuda, await cuda.must('cuStreamEndCapture', stream, OUT)));
  await expectTrueUse(m, cuda);
});

test('idle graph memory is trimmed before a refusal, and charged again at the next launch', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const graph = await scratchGraph(cuda, 768 * MiB);
  await run(cuda, graph);
  await granted(cuda.alloc(768 * MiB));
  expect(await cuda.call('cuGraphLaunch', graph, null)).toBe(OOM);
  expect(await m.used()).toBeLessThanOrEqual(m.limit() + slack);
});

test.for([
  'cuGraphInstantiate',
  'cuGraphInstantiate_v2',
  'cuGraphInstantiateWithParams',
  'cuGraphInstantiateWithParams_ptsz',
])('a graph from %s is limited too', async (call, t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const rest = call.includes('Params') ? [pack('CUDA_GRAPH_INSTANTIATE_PARAMS', {})] : [null, null, 0];
  const graph = await cuda.must(call, OUT, (await buildGraph(cuda, 2 * GiB)).graph, ...rest);
  expect(await cuda.call('cuGraphLaunch', graph, null)).toBe(OOM);
  expectAbout(await m.used(), m.context);
});

test('an upload that is asked for with the instantiation is refused or charged', async (t) => {
  const m = await machine(t);
  const [{ cuda }, sibling] = await m.pair();
  const upload = async (bytes: number) => {
    const parameters = pack('CUDA_GRAPH_INSTANTIATE_PARAMS', { flags: CU.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD });
    return cuda.call('cuGraphInstantiateWithParams', words(0), (await buildGraph(cuda, bytes)).graph, parameters);
  };
  expect(await upload(2 * GiB)).toBe(OOM);
  expect(await upload(768 * MiB)).toBe(0);
  await expectRoom(sibling.cuda, GiB - inGraphs(768 * MiB));
});

test('a graph that is updated to ask for more is refused', async (t) => {
  const m = simulated(t); // a real driver may turn the update down
  const { cuda } = await m.start();
  const graph = await scratchGraph(cuda, 64 * MiB);
  await run(cuda, graph);
  const larger = await captureGraph(cuda, 2 * GiB, { scratch: true });
  await cuda.must('cuGraphExecUpdate_v2', graph, larger.graph, Buffer.alloc(24));
  expect(await cuda.call('cuGraphLaunch', graph, null)).toBe(OOM);
  expect(await m.used()).toBeLessThanOrEqual(m.limit());
});

test('a graph that frees its block at each launch is granted again and again', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const flags = CU.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  const graph = await cuda.must('cuGraphInstantiateWithFlags', OUT, (await buildGraph(cuda, 768 * MiB)).graph, flags);
  for (let i = 0; i < 5; i++) await run(cuda, graph);
  await expectRoom(cuda, GiB - inGraphs(768 * MiB));
});

describe.for(['GLOBAL', 'THREAD_LOCAL', 'RELAXED'] as const)('a capture in %s mode survives', (mode) => {
  /** Captures around `meanwhile`, in a process whose pool and graph memory give the shim something to query. */
  async function capture(m: Machine, meanwhile: (program: Program, other: Cuda) => Promise<unknown>) {
    const program = await m.start();
    const { agent, cuda } = program;
    await run(cuda, await scratchGraph(cuda, 64 * MiB));
    await keepInPool(cuda, await defaultPool(cuda));
    await cuda.must('cuMemFreeAsync', await cuda.must('cuMemAllocAsync', OUT, 64 * MiB, null), null);
    const other = new Cuda(agent.thread(1));
    await other.start();

    const stream = await createStream(cuda);
    await cuda.must('cuStreamBeginCapture_v2', stream, CU[`CU_STREAM_CAPTURE_MODE_${mode}`]);
    const pointer = await cuda.must('cuMemAllocAsync', OUT, 128 * MiB, stream);
    await meanwhile(program, other);
    await cuda.must('cuMemFreeAsync', pointer, stream);
    await run(cuda, await instantiate(cuda, await cuda.must('cuStreamEndCapture', stream, OUT)));
    await expectTrueUse(m, cuda);
  }

  const exchangeMode = async (cuda: Cuda, next: number) => {
    const value = words(next);
    await cuda.must('cuThreadExchangeStreamCaptureMode', value);
    return value.readUInt32LE();
  };

  test('the tick', async (t) => {
    const m = await machine(t);
    await capture(m, (program) => m.tick(program));
  });

  test('queries and refusals on its own thread', async (t) => {
    await capture(await machine(t), async ({ cuda, nvml }) => {
      await cuda.memoryInfo();
      await nvml.memory();
      expect((await createPhysical(cuda, 2 * GiB)).status).toBe(OOM);
      expect(await exchangeMode(cuda, CU.CU_STREAM_CAPTURE_MODE_GLOBAL)).toBe(CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
    });
  });

  test('refusals on another thread', async (t) => {
    await capture(await machine(t), async (_, other) => {
      expect((await createPhysical(other, 2 * GiB)).status).toBe(OOM);
      // As PyTorch does before it allocates during a capture.
      expect(await exchangeMode(other, CU.CU_STREAM_CAPTURE_MODE_RELAXED)).toBe(CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
      expect((await other.alloc(2 * GiB)).status).toBe(OOM);
      expect(await other.call('cuMemAllocAsync', words(0), 2 * GiB, await createStream(other))).toBe(OOM);
      expect(await exchangeMode(other, CU.CU_STREAM_CAPTURE_MODE_GLOBAL)).toBe(CU.CU_STREAM_CAPTURE_MODE_RELAXED);
    });
  });
});

test('a graph that holds its memory runs on, past the limit', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  const p = await m.start();
  const run = await instantiate(p.cuda, (await captureGraph(p.cuda, 512 * MiB, { scratch: true })).graph);
  await p.cuda.must('cuGraphLaunch', run, null);
  await granted(p.cuda.alloc(GiB - inGraphs(512 * MiB)));
  await loadBallast(p, 2 * MiB);
  await m.tick(p);
  expect(await p.cuda.call('cuGraphLaunch', run, null)).toBe(0);
});

test('a graph that other graphs’ outputs leave no room for is not even tried', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  const [first, second] = [await buildGraph(cuda, 640 * MiB), await buildGraph(cuda, 640 * MiB)];
  const waiting = await instantiate(cuda, second.graph);
  await run(cuda, await instantiate(cuda, first.graph));
  expect(await cuda.call('cuGraphLaunch', waiting, null)).toBe(OOM);
  expect(await m.peak()).toBeLessThanOrEqual(m.limit() + slack);
  await cuda.must('cuMemFree_v2', first.value);
  await run(cuda, waiting);
});
