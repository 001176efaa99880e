// The timed queue. Its figures are worked out, not measured, so a slow machine can only lengthen the gaps between calls.
import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { type Cuda, OUT } from '../../lib/harness/agent';
import { compile } from '../exec/fixtures';
import { CU, createStream, eventually, instantiate, simulated, words } from '../support';
import { alone, started } from './support';

const MS = 1e6;
const HOUR = 3_600_000 * MS;
const NOT_READY = 600;

/** Returns a function that launches the kernel with these parameters. */
async function kernel(cuda: Cuda, name: string, ...values: number[]) {
  const handle = await cuda.must('cuModuleGetFunction', OUT, await cuda.must('cuModuleLoadData', OUT, 'any'), name);
  const { value: copy } = await cuda.caller.call('malloc', 8 * values.length);
  await cuda.caller.call('memcpy', copy, words(...values), 8 * values.length);
  const parameters = words(...values.map((_, i) => copy + BigInt(8 * i)));
  return (stream: bigint | null = null) =>
    cuda.must('cuLaunchKernel', handle, 1, 1, 1, 1, 1, 1, 0, stream, parameters, null);
}

async function record(cuda: Cuda, stream: bigint | null = null) {
  const event = await cuda.must('cuEventCreate', OUT, 0);
  await cuda.must('cuEventRecord', event, stream);
  return event;
}

/** A kernel's time, between events that are queued while a `meet` holds the stream. */
async function timed(cuda: Cuda, ns: number) {
  const [stream, other] = [await createStream(cuda), await createStream(cuda)];
  await (await kernel(cuda, 'meet', 50 * MS, 0, 0, 1))(stream);
  const start = await record(cuda, stream);
  await (await kernel(cuda, 'spin', ns))(stream);
  const end = await record(cuda, stream);
  expect(await cuda.call('cuEventQuery', end)).toBe(NOT_READY);
  await (await kernel(cuda, 'meet', 0, 0, 1, 0))(other);
  await cuda.must('cuEventSynchronize', end);
  const ms = Buffer.alloc(4);
  await cuda.must('cuEventElapsedTime', ms, start, end);
  return ms.readFloatLE();
}

test('events time a kernel', async (t) => {
  expect(await timed((await alone(t)).cuda, 200 * MS)).toBeCloseTo(200, 3);
});

test('a busy neighbour takes every other slice, which events include', async (t) => {
  const { m, cuda, card } = await alone(t);
  const neighbour = await started(m);
  await (await kernel(neighbour.cuda, 'spin', HOUR))();
  expect(Math.abs((await timed(cuda, 200 * MS)) - 400)).toBeLessThanOrEqual(2.01);
  const { busyNs, processes } = card();
  expect(processes[0]!.busyNs + processes[1]!.busyNs).toBe(busyNs);
});

test('processes that find the card idle at the same instant each time their whole kernel', (t) => {
  const program = compile('simulator/fixtures/together.c', ['-ldl']);
  const output = execFileSync(program, { env: simulated(t).bareEnv(), encoding: 'utf8' });
  const shortestMs = output.trim().split('\n').map(Number);
  expect(shortestMs).toHaveLength(2);
  expect(Math.min(...shortestMs)).toBeGreaterThanOrEqual(0.1);
});

test('streams overlap, and a graph’s kernels follow one another', async (t) => {
  const { cuda, card } = await alone(t);
  const [first, second] = [await createStream(cuda), await createStream(cuda)];
  const spin = await kernel(cuda, 'spin', 3 * MS);
  await cuda.must('cuStreamBeginCapture_v2', first, CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (let i = 0; i < 5; i++) await spin(first);
  const graph = await instantiate(cuda, await cuda.must('cuStreamEndCapture', first, OUT));
  await cuda.must('cuGraphLaunch', graph, first);
  await cuda.must('cuCtxSynchronize');
  expect(card().busyNs).toBe(15 * MS);

  await (await kernel(cuda, 'spin', HOUR))(first);
  await spin(second);
  await cuda.must('cuStreamSynchronize', second);
  await cuda.must('cuStreamWaitEvent', second, await record(cuda, first), 0);
  expect(await cuda.call('cuStreamQuery', second)).toBe(NOT_READY);
});

test('a kernel waits for one in another process, and keeps the card busy', async (t) => {
  const { m, cuda, card } = await alone(t);
  const other = await started(m);
  await (await kernel(cuda, 'meet', MS, 7, 1, 2))();
  await eventually(() => card().busyNs).toBeGreaterThan(20 * MS);
  expect(await cuda.call('cuStreamQuery', null)).toBe(NOT_READY);
  await (await kernel(other.cuda, 'meet', MS, 7, 1, 2))();
  await Promise.all([cuda.must('cuCtxSynchronize'), other.cuda.must('cuCtxSynchronize')]);
});

test('the 1,025th launch waits for the first', async (t) => {
  const { cuda, card } = await alone(t);
  const short = await kernel(cuda, 'spin', 1000);
  await (await kernel(cuda, 'spin', 500 * MS))();
  await Promise.all(Array.from({ length: 1024 }, () => short()));
  expect(card().busyNs).toBeGreaterThanOrEqual(500 * MS);
});

test('NVML’s utilisation follows the work, which ends with its process', async (t) => {
  const { m, cuda, agent } = await alone(t);
  const device = await m.judge.nvml.device();
  const rate = () => m.judge.nvml.must('nvmlDeviceGetUtilizationRates', device, OUT);
  expect(await rate()).toBe(0n);
  await (await kernel(cuda, 'spin', HOUR))();
  await eventually(rate).toBe(100n);
  const sample = Buffer.alloc(32);
  await m.judge.nvml.must('nvmlDeviceGetProcessUtilization', device, sample, words(1), Date.now() * 1000);
  expect([sample.readUInt32LE(0), sample.readUInt32LE(16)]).toEqual([agent.pid, 100]);
  await agent.kill();
  await eventually(rate).toBe(0n);
});
