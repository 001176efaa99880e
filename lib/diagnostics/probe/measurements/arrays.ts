// How arrays are padded. Only an array with deferred mapping tells its size, and it takes no memory.
import { CU, type Cuda, field, OUT, pack } from '../../../harness/agent';
import { cost, roundUp } from '../meters';
import type { Measurement } from '../processes';

/** A multiple of any padding, and long enough that the padding of the whole size hides no row or column. */
const SIDE = 16384;

export function byteArray(Width: number, Height: number, Flags: number = 0): Buffer {
  return pack('CUDA_ARRAY3D_DESCRIPTOR', {
    Width,
    Height,
    Flags,
    Format: CU.CU_AD_FORMAT_UNSIGNED_INT8,
    NumChannels: 1,
  });
}

function costOf(cuda: Cuda, count: number, width: number, height: number): Promise<number> {
  const create = (): Promise<bigint> => cuda.must('cuArray3DCreate_v2', OUT, byteArray(width, height));
  return cost(cuda, (): Promise<bigint[]> => Promise.all(Array.from({ length: count }, create)), 'cuArrayDestroy');
}

export const arrays: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const needs = pack('CUDA_ARRAY_MEMORY_REQUIREMENTS', {});
  const largeCost = record.reading('costOf4097x4097', await costOf(cuda, 1, 4097, 4097));
  const tinyCost = record.reading('costOfEight1x1', await costOf(cuda, 8, 1, 1));
  const plain = await cuda.must('cuArray3DCreate_v2', OUT, byteArray(64, 64));
  const status = await cuda.call('cuArrayGetMemoryRequirements', needs, plain, 0);
  record.compare('requirementsStatusWithoutDeferredMapping', status, CU.CUDA_ERROR_INVALID_VALUE);

  const sizes = record.reading<Record<string, number>>('requiredBytes', {});
  const sizeOf = async (width: number, height: number): Promise<number> => {
    const array = await cuda.must(
      'cuArray3DCreate_v2',
      OUT,
      byteArray(width, height, CU.CUDA_ARRAY3D_DEFERRED_MAPPING),
    );
    await cuda.must('cuArrayGetMemoryRequirements', needs, array, 0);
    await cuda.must('cuArrayDestroy', array);
    const bytes = Number(field('CUDA_ARRAY_MEMORY_REQUIREMENTS', needs, 'size').readBigUInt64LE());
    sizes[`${width}x${height}`] = bytes;
    return bytes;
  };
  const square = await sizeOf(SIDE, SIDE);
  const rowBytes = ((await sizeOf(SIDE + 1, SIDE)) - square) / SIDE;
  const rows = ((await sizeOf(SIDE, SIDE + 1)) - square) / SIDE;
  const least = await sizeOf(1, 0);
  record.knob('arrayRowBytes', rowBytes);
  record.knob('arrayRows', rows);
  const sizeBytes = least > rowBytes ? least : 1; // a padding of no more than a row's can't be seen
  record.knob('arraySizeBytes', sizeBytes);

  for (const [width, height] of [
    [1, 1],
    [4097, 4097],
    [777, 333],
    [30_000, 3],
    [100, 20_000],
  ] as const) {
    const modelled = roundUp(roundUp(width, rowBytes) * roundUp(height, rows), sizeBytes);
    record.compare(`bytesOf${width}x${height}`, await sizeOf(width, height), modelled);
  }
  const { pageBytes, smallBytes } = record.knobs;
  if (!pageBytes || smallBytes === undefined) return;
  record.compare('takenBy4097x4097', largeCost, roundUp(sizes['4097x4097'] as number, pageBytes));
  record.compare('smallArraysSharePages', tinyCost < 8 * pageBytes, (sizes['1x1'] as number) <= smallBytes);
};
