// Which of the calls that a shim makes are legal during a stream capture.

import { MiB } from '../../../harness';
import { type Argument, CU, createPool, createStream, OUT, words } from '../../../harness/agent';
import type { Measurement } from '../processes';

type Knob = 'streamContextInCapture' | 'streamDeviceInCapture' | 'poolQueryInCapture';

/** Stands for the stream that is being captured. */
const STREAM: unique symbol = Symbol('stream');
type Arguments = (Argument | typeof STREAM)[];

export const capture: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const out = Buffer.alloc(8);
  const block = await cuda.must('cuMemAlloc_v2', OUT, MiB);
  const event = await cuda.must('cuEventCreate', OUT, 0);
  const pool = await createPool(cuda).catch((): undefined => undefined);

  /** The call's status and then the capture's, in a global capture that this thread began. */
  const attempt = async (mode: number, name: string, args: Arguments): Promise<number[]> => {
    const stream = await createStream(cuda);
    await cuda.must('cuStreamBeginCapture_v2', stream, CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
    const exchanged = words(mode);
    await cuda.must('cuThreadExchangeStreamCaptureMode', exchanged);
    const status = await cuda.call(name, ...args.map((each) => (each === STREAM ? stream : each)));
    await cuda.must('cuThreadExchangeStreamCaptureMode', exchanged);
    return [status, await cuda.call('cuStreamEndCapture', stream, out)];
  };
  /** `model` is the knob that says whether the call is legal, or else what the simulator always says. */
  const test = async (name: string, model: Knob | boolean, ...args: Arguments): Promise<void> => {
    if ((await cuda.address(name)) === 0n) return record.observe(`${name}.absent`, true);
    const { strict, relaxed } = record.reading(name, {
      strict: await attempt(CU.CU_STREAM_CAPTURE_MODE_GLOBAL, name, args),
      relaxed: await attempt(CU.CU_STREAM_CAPTURE_MODE_RELAXED, name, args),
    });
    if (typeof model === 'string') record.knob(model, !strict.some(Boolean));
    else record.compare(`${name}.legal`, !strict.some(Boolean), model);
    record.compare(`${name}.legalWhenRelaxed`, !relaxed.some(Boolean), true);
  };

  await test('cuStreamGetCtx', 'streamContextInCapture', STREAM, out);
  await test('cuStreamGetDevice', 'streamDeviceInCapture', STREAM, out);
  await test('cuCtxGetDevice', true, out);
  await test('cuMemGetInfo_v2', true, out, Buffer.alloc(8));
  await test('cuMemAlloc_v2', false, out, MiB);
  await test('cuEventQuery', false, event);
  if (record.knobs.mappingSize)
    await test('cuPointerGetAttribute', true, out, CU.CU_POINTER_ATTRIBUTE_MAPPING_SIZE, block);
  if (pool === undefined) return;
  await test('cuMemPoolGetAttribute', 'poolQueryInCapture', pool, CU.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, out);
  await test('cuMemPoolTrimTo', false, pool, 0);
  await test('cuDeviceGetGraphMemAttribute', false, 0, CU.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, out);
};
