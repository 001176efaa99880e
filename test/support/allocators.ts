// Every way to get device memory, behind one interface, so that a scenario can cover its whole kind.
import type { MemoryKind } from '../../lib/core/addon';
import { type Cuda, OUT } from '../../lib/harness/agent';
import {
  arrayShape,
  buildGraph,
  captureGraph,
  createPhysical,
  createPool,
  defaultPool,
  ELEMENT,
  type Graph,
  instantiate,
  type Size,
} from './calls';
import { CU, pack } from './structs';
import { KiB, MiB } from './target';

export interface Block {
  status: number;
  /** Gives the memory back to the card. */
  release(): Promise<unknown>;
}

export interface Allocator {
  name: string;
  kind: MemoryKind;
  /** Takes about this much; an array's shape rounds it to whole rows. */
  take(cuda: Cuda, bytes: Size): Promise<Block>;
}

function simple(name: string, kind: MemoryKind, free: string, args: (bytes: bigint) => (Size | Buffer)[]): Allocator {
  const take = async (cuda: Cuda, bytes: Size) => {
    const { status, value } = await cuda.attempt(name, OUT, ...args(BigInt(bytes)));
    // A GPU gives managed memory its pages only when they are touched.
    if (kind === 'managed' && status === 0) {
      await cuda.must('cuMemsetD8_v2', value, 0, bytes);
      await cuda.must('cuCtxSynchronize');
    }
    return { status, release: () => cuda.must(free, value) };
  };
  return { name, kind, take };
}

function pooled(name: string, suffix: string, from: 'default' | 'current' | 'own'): Allocator {
  const take = async (cuda: Cuda, bytes: Size) => {
    const pool = from === 'default' ? await defaultPool(cuda) : await createPool(cuda);
    if (from === 'current') await cuda.must('cuDeviceSetMemPool', 0, pool);
    const { status, value } = await cuda.attempt(name + suffix, OUT, bytes, ...(from === 'own' ? [pool] : []), null);
    const release = async () => {
      await cuda.must(`cuMemFreeAsync${suffix}`, value, null);
      await cuda.must('cuCtxSynchronize');
      if (from !== 'default') await cuda.must('cuMemPoolDestroy', pool);
    };
    return { status, release };
  };
  return { name: `${name}${suffix}, ${from} pool`, kind: 'pool', take };
}

function graphed(name: string, launch: string, make: (cuda: Cuda, bytes: Size) => Promise<Graph>): Allocator {
  const take = async (cuda: Cuda, bytes: Size) => {
    const { status, graph, value } = await make(cuda, bytes);
    const runnable = status === 0 ? await instantiate(cuda, graph) : 0n;
    const release = async () => {
      await cuda.must('cuCtxSynchronize');
      await cuda.must('cuMemFree_v2', value);
      await cuda.must('cuGraphExecDestroy', runnable);
      await cuda.must('cuGraphDestroy', graph);
      await cuda.must('cuDeviceGraphMemTrim', 0);
    };
    return { status: status || (await cuda.call(launch, runnable, null)), release };
  };
  return { name: `${name}, ${launch}`, kind: 'graph', take };
}

const physical: Allocator = {
  name: 'cuMemCreate',
  kind: 'virtual',
  async take(cuda, bytes) {
    const { status, value } = await createPhysical(cuda, bytes);
    return { status, release: () => cuda.must('cuMemRelease', value) };
  },
};

const ROW = BigInt(64 * KiB);

const LINEAR = simple('cuMemAlloc_v2', 'linear', 'cuMemFree_v2', (bytes) => [bytes]);
export const MANAGED = simple('cuMemAllocManaged', 'managed', 'cuMemFree_v2', (bytes) => [
  bytes,
  CU.CU_MEM_ATTACH_GLOBAL,
]);

export const ALLOCATORS: Allocator[] = [
  LINEAR,
  simple('cuMemAllocPitch_v2', 'linear', 'cuMemFree_v2', (bytes) => [Buffer.alloc(8), ROW, bytes / ROW, 4]),
  MANAGED,
  ...['', '_ptsz'].flatMap((suffix) => [
    pooled('cuMemAllocAsync', suffix, 'default'),
    pooled('cuMemAllocAsync', suffix, 'current'),
    pooled('cuMemAllocFromPoolAsync', suffix, 'own'),
  ]),
  physical,
  simple('cuArrayCreate_v2', 'array', 'cuArrayDestroy', (bytes) => [
    pack('CUDA_ARRAY_DESCRIPTOR', { Width: ROW / 16n, Height: bytes / ROW, ...ELEMENT }),
  ]),
  simple('cuArray3DCreate_v2', 'array', 'cuArrayDestroy', (bytes) => [arrayShape(256, 256, Number(bytes) / MiB)]),
  // The smaller levels add a third to the first.
  simple('cuMipmappedArrayCreate', 'array', 'cuMipmappedArrayDestroy', (bytes) => [
    arrayShape(ROW / 16n, (bytes * 3n) / 4n / ROW),
    4,
  ]),
  graphed('an allocation node', 'cuGraphLaunch', buildGraph),
  graphed('a generic node', 'cuGraphLaunch', (cuda, bytes) => buildGraph(cuda, bytes, 'cuGraphAddNode_v2')),
  graphed('a capture', 'cuGraphLaunch', captureGraph),
  graphed('a capture', 'cuGraphLaunch_ptsz', captureGraph),
];

/** One allocator of each kind. */
export const KINDS = ALLOCATORS.filter((one) => one === ALLOCATORS.find(({ kind }) => kind === one.kind));
