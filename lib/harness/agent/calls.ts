// The driver's calls that take a struct or several steps.
import type { Cuda } from './cuda';
import { type Attempt, OUT } from './library';
import { CU, field, pack, words } from './structs';

export type Size = number | bigint;

export const createStream = (cuda: Cuda): Promise<bigint> =>
  cuda.must('cuStreamCreate', OUT, CU.CU_STREAM_NON_BLOCKING);

export const poolProps = (id: number = 0, where: number = CU.CU_MEM_LOCATION_TYPE_DEVICE): Buffer =>
  pack('CUmemPoolProps', { allocType: CU.CU_MEM_ALLOCATION_TYPE_PINNED, 'location.type': where, 'location.id': id });

export const createPool = (cuda: Cuda, device: number = 0): Promise<bigint> =>
  cuda.must('cuMemPoolCreate', OUT, poolProps(device));

/** Has a pool keep this much after a synchronise; by default, everything. */
export const keepInPool = (cuda: Cuda, pool: bigint, bytes: Size = 2n ** 64n - 1n): Promise<bigint> =>
  cuda.must('cuMemPoolSetAttribute', pool, CU.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, words(bytes));

interface PhysicalOptions {
  device?: number;
  onHost?: boolean;
  exportable?: boolean;
  usage?: number;
}

export function physicalProps({ device = 0, onHost, exportable, usage = 0 }: PhysicalOptions = {}): Buffer {
  return pack('CUmemAllocationProp', {
    type: CU.CU_MEM_ALLOCATION_TYPE_PINNED,
    requestedHandleTypes: exportable ? CU.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
    'location.type': onHost ? CU.CU_MEM_LOCATION_TYPE_HOST_NUMA : CU.CU_MEM_LOCATION_TYPE_DEVICE,
    'location.id': device,
    'allocFlags.usage': usage,
  });
}

export const createPhysical = (cuda: Cuda, bytes: Size, options?: PhysicalOptions): Promise<Attempt> =>
  cuda.attempt('cuMemCreate', OUT, bytes, physicalProps(options), 0);

/** Maps handles of one size side by side, and returns the first one's address. */
export async function map(cuda: Cuda, bytes: number, ...handles: bigint[]): Promise<bigint> {
  const start = await cuda.must('cuMemAddressReserve', OUT, bytes * handles.length, 0, 0, 0);
  for (const [i, handle] of handles.entries())
    await cuda.must('cuMemMap', start + BigInt(i * bytes), bytes, 0, handle, 0);
  return start;
}

export const exportHandle = (cuda: Cuda, handle: bigint): Promise<bigint> =>
  cuda.must('cuMemExportToShareableHandle', OUT, handle, CU.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);

export const importHandle = (cuda: Cuda, descriptor: Size): Promise<bigint> =>
  cuda.must('cuMemImportFromShareableHandle', OUT, descriptor, CU.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

/** A graph, and the address that its one allocation will have. */
export interface Graph extends Attempt {
  graph: bigint;
}

export async function buildGraph(cuda: Cuda, bytes: Size, call: string = 'cuGraphAddMemAllocNode'): Promise<Graph> {
  const graph = await cuda.must('cuGraphCreate', OUT, 0);
  const alloc = pack('CUDA_MEM_ALLOC_NODE_PARAMS', { poolProps: poolProps(), bytesize: bytes });
  const node = pack('CUgraphNodeParams', { type: CU.CU_GRAPH_NODE_TYPE_MEM_ALLOC, alloc });
  const written = field('CUgraphNodeParams', node, 'alloc');
  const rest = call === 'cuGraphAddMemAllocNode' ? [0, written] : [null, 0, node];
  const { status } = await cuda.attempt(call, OUT, graph, null, ...rest);
  return { status, graph, value: field('CUDA_MEM_ALLOC_NODE_PARAMS', written, 'dptr').readBigUInt64LE() };
}

export const instantiate = (cuda: Cuda, graph: bigint): Promise<bigint> =>
  cuda.must('cuGraphInstantiateWithFlags', OUT, graph, 0);
