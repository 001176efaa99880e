// The driver's calls that take a struct or several steps.
import { type Cuda, OUT } from '../../lib/harness/agent';
import { createStream, type Graph, type Size } from '../../lib/harness/agent/calls';
import type { Program } from './machine';
import { CU, pack } from './structs';

export * from '../../lib/harness/agent/calls';

export const defaultPool = (cuda: Cuda, device = 0) => cuda.must('cuDeviceGetDefaultMemPool', OUT, device);

/** Of four floats, or 16 bytes, an element. */
export const ELEMENT = { Format: CU.CU_AD_FORMAT_FLOAT, NumChannels: 4 };

export const arrayShape = (Width: Size, Height: Size, Depth = 0, Flags = 0) =>
  pack('CUDA_ARRAY3D_DESCRIPTOR', { Width, Height, Depth, Flags, ...ELEMENT });

/** With `scratch`, the graph frees its allocation too. */
export async function captureGraph(cuda: Cuda, bytes: Size, { scratch = false } = {}): Promise<Graph> {
  const stream = await createStream(cuda);
  await cuda.must('cuStreamBeginCapture_v2', stream, CU.CU_STREAM_CAPTURE_MODE_GLOBAL);
  const allocation = await cuda.attempt('cuMemAllocAsync', OUT, bytes, stream);
  if (scratch) await cuda.must('cuMemFreeAsync', allocation.value, stream);
  return { ...allocation, graph: (await cuda.attempt('cuStreamEndCapture', stream, OUT)).value };
}

/** Loads a module with a large variable: memory that no hook sees. Returns the module. */
export async function loadBallast({ cuda }: Pick<Program, 'cuda'>, bytes: number): Promise<bigint> {
  const ptx = `.version 6.3\n.target sm_50\n.address_size 64\n.visible .global .align 4 .b8 ballast[${bytes}];\n`;
  const module = await cuda.must('cuModuleLoadData', OUT, ptx);
  await cuda.must('cuModuleGetGlobal_v2', OUT, null, module, 'ballast'); // loading is lazy
  return module;
}
