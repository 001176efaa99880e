// How plain, pitched and managed memory are laid out.

import { VgpuError } from '../../../core/errors';
import { KiB, MiB } from '../../../harness';
import { CU, type Cuda, OUT } from '../../../harness/agent';
import { cost, listedBytes, meter, roundUp, touch } from '../meters';
import type { Measurement } from '../processes';
import type { Recorder } from '../recorder';

/** A whole number of pages, whatever their size. */
const LARGE = 64 * MiB;

const allocate = (cuda: Cuda, sizes: number[]): Promise<bigint[]> =>
  Promise.all(sizes.map((bytes): Promise<bigint> => cuda.must('cuMemAlloc_v2', OUT, bytes)));

const costOf = (cuda: Cuda, sizes: number[]): Promise<number> =>
  cost(cuda, (): Promise<bigint[]> => allocate(cuda, sizes));

/** Blocks that share take fewer pages than there are blocks, whether or not the context has a page half used. */
async function findSmall(cuda: Cuda, record: Recorder, pageBytes: number): Promise<number> {
  const costs = record.reading<Record<number, number>>('costOfFourBlocks', {});
  let [shared, alone] = [0, pageBytes / 2 + 1];
  while (alone - shared > 1) {
    const bytes = Math.floor((shared + alone) / 2);
    const taken = await costOf(cuda, Array<number>(4).fill(bytes));
    costs[bytes] = taken;
    if (taken < 4 * pageBytes) shared = bytes;
    else alone = bytes;
  }
  const pairs = Array.from({ length: 32 }, (_, i: number): number => (pageBytes / 4) * (i % 2 ? 1 : 3));
  if (shared >= pageBytes / 4) {
    const taken = record.reading('costOfSixteenUnevenPairs', await costOf(cuda, pairs));
    record.compare('smallBlocksFillLargeOnesPages', taken <= 17 * pageBytes, false);
  }
  return shared;
}

async function findGrain(cuda: Cuda, record: Recorder): Promise<void> {
  const blocks = await allocate(cuda, Array<number>(16).fill(1));
  const offsets = blocks.map((address): bigint => address - (blocks[0] as bigint));
  record.reading('offsetsOfOneByteBlocks', offsets.map(Number));
  const bits = offsets.reduce((all, offset): bigint => all | offset);
  record.knob('grainBytes', Number(bits & -bits));
  for (const block of blocks) await cuda.free(block);
}

async function findPitch(cuda: Cuda, record: Recorder): Promise<void> {
  const pitches = record.reading<Record<number, number>>('pitchByWidth', {});
  for (const width of [4, 100, 516, 5000, 70_000]) {
    const address = Buffer.alloc(8);
    pitches[width] = Number(await cuda.must('cuMemAllocPitch_v2', address, OUT, width, 8, 4));
    await cuda.free(address.readBigUInt64LE());
  }
  const step = pitches[4] as number;
  record.knob('pitchBytes', step);
  const fits = Object.entries(pitches).every(([width, pitch]): boolean => pitch === roundUp(Number(width), step));
  record.compare('pitchIsWidthRoundedUp', fits, true);
}

async function isReused(cuda: Cuda, bytes: number): Promise<boolean> {
  const [neighbour = 0n, freed = 0n] = await allocate(cuda, [bytes, bytes]);
  await cuda.free(freed);
  const again = await cuda.must('cuMemAlloc_v2', OUT, bytes);
  for (const block of [neighbour, again]) await cuda.free(block);
  return again === freed;
}

async function checkMappings(cuda: Cuda, record: Recorder, pageBytes: number): Promise<void> {
  const sizes = [KiB, KiB, LARGE + 1];
  const blocks = await allocate(cuda, sizes);
  const mappings = record.reading<{ bytes: number; status: number; size: number; offset: number }[]>('mappings', []);
  for (const [i, block] of blocks.entries()) {
    const size = await cuda.attempt('cuPointerGetAttribute', OUT, CU.CU_POINTER_ATTRIBUTE_MAPPING_SIZE, block);
    const base = await cuda.attempt('cuPointerGetAttribute', OUT, CU.CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, block);
    const status = size.status || base.status;
    mappings.push({
      bytes: sizes[i] as number,
      status,
      size: Number(size.value),
      offset: status ? 0 : Number(block - base.value),
    });
  }
  const answered = mappings.every(({ status }): boolean => status === 0);
  record.knob('mappingSize', answered);
  const agrees = mappings.every(
    ({ bytes, size, offset }): boolean => size === roundUp(bytes, pageBytes) && offset >= 0 && offset + bytes <= size,
  );
  if (answered) record.compare('mappingSizeAgreesWithRounding', agrees, true);
}

export const linear: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  await findPitch(cuda, record);
  const reused = await isReused(cuda, LARGE);
  record.knob('addressReuse', reused);
  record.compare('smallAddressReuse', await isReused(cuda, KiB), reused);

  const costs = record.reading<Record<number, number>>('costByBytes', {});
  for (const bytes of [LARGE, LARGE + 1, LARGE + 3 * MiB + 5, LARGE + 13 * MiB, 3 * LARGE - 1])
    costs[bytes] = await costOf(cuda, [bytes]);
  record.knob('pageBytes', (costs[LARGE + 1] as number) - (costs[LARGE] as number));
  const { pageBytes } = record.knobs;
  if (!pageBytes) return;
  const fits = Object.entries(costs).every(([bytes, taken]): boolean => taken === roundUp(Number(bytes), pageBytes));
  record.compare('largeBlocksRoundToPages', fits, true);
  const smallBytes = await findSmall(cuda, record, pageBytes);
  record.knob('smallBytes', smallBytes);
  if (smallBytes > 0) await findGrain(cuda, record);
  await checkMappings(cuda, record, pageBytes);
};

/** In a process of its own, since a driver that does not accept these crashes. */
export const nullArguments: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  record.compare('statusWithNullFree', await cuda.call('cuMemGetInfo_v2', null, Buffer.alloc(8)), 0);
  record.compare('statusWithNullTotal', await cuda.call('cuMemGetInfo_v2', Buffer.alloc(8), null), 0);
  record.compare('statusWithBothNull', await cuda.call('cuMemGetInfo_v2', null, null), 0);
};

export const managed: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const bytes = Math.max(32 * MiB, record.knobs.pageBytes ?? 0);
  const take = async (size: number): Promise<bigint> => {
    // Asking for more than is free can hang a card.
    if ((await cuda.memoryInfo()).free < 4 * bytes) throw new VgpuError('FAILED', 'too little memory is free');
    return cuda.must('cuMemAllocManaged', OUT, size, CU.CU_MEM_ATTACH_GLOBAL);
  };
  await touch(cuda, await take(KiB), KiB); // the first use sets up the driver's own tables

  const monitor = await processes.monitor(cuda).catch((): undefined => undefined);
  const listed = async (): Promise<number> => listedBytes((await monitor?.list()) ?? []);
  const listedBefore = await listed();
  const taken = await meter(cuda);
  const address = await take(record.reading('askedBytes', bytes));
  const atStart = record.reading('takenAtStartBytes', await taken());
  await touch(cuda, address, bytes);
  const touched = record.reading('takenOnceTouchedBytes', await taken());
  const listedChange = record.reading('listedChangeBytes', (await listed()) - listedBefore);
  record.compare('comesToTheCard', touched >= bytes / 2, true);
  if (touched < bytes / 2) return;
  record.knob('managedResident', atStart >= bytes / 2 ? 'start' : 'touch');
  if (listedBefore > 0) record.knob('nvmlManaged', listedChange >= bytes / 2);
};
