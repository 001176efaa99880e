// Reading memory and time through noise.

import { VgpuError } from '../../core/errors';
import type { Argument, Cuda, Library, NvmlProcess, Reply } from '../../harness/agent';

const MOST_TRIES = 7;
const CLOCK_MONOTONIC = 1;

export const roundUp = (value: number, step: number): number => Math.ceil(value / step) * step;

export function quantile(values: number[], part: number): number {
  return values.toSorted((a: number, b: number): number => a - b)[Math.floor(values.length * part)] ?? Number.NaN;
}

export const median = (values: number[]): number => quantile(values, 0.5);

/** The first figure that comes twice, or else the median. A one-off cost, or a neighbour's allocation, comes once. */
export async function agreed(read: () => Promise<number>): Promise<number> {
  const seen: number[] = [];
  while (seen.length < MOST_TRIES) {
    const value = await read();
    if (seen.includes(value)) return value;
    seen.push(value);
  }
  return median(seen);
}

/** Returns a function that says how much of the card has been taken since now, by CUDA's figure. */
export async function meter(cuda: Cuda): Promise<() => Promise<number>> {
  const { free } = await cuda.memoryInfo();
  return async (): Promise<number> => free - (await cuda.memoryInfo()).free;
}

/** What the objects that `make` returns take from the card. It may be called several times; `release` frees one. */
export function cost(cuda: Cuda, make: () => Promise<bigint[]>, release: string = 'cuMemFree_v2'): Promise<number> {
  return agreed(async (): Promise<number> => {
    const taken = await meter(cuda);
    const made = await make();
    const bytes = await taken();
    await Promise.all(made.map((object): Promise<bigint> => cuda.must(release, object)));
    return bytes;
  });
}

/** Writes to a block, and waits until the card has done so. */
export async function touch(cuda: Cuda, block: bigint, bytes: number, value: number = 1): Promise<void> {
  await cuda.must('cuMemsetD8_v2', block, value, bytes);
  await cuda.must('cuCtxSynchronize');
}

/** Whether a change in a figure is that of a block of this size, give or take the driver's own bookkeeping. */
export const isAbout = (change: number, bytes: number): boolean => Math.abs(change - bytes) <= bytes / 4;

export const listedBytes = (list: NvmlProcess[]): number =>
  list.reduce((sum: number, { bytes }): number => sum + bytes, 0);

/** The entry that is a process's, given the lists from before and after it took memory. */
export function entryOf(pid: number, before: NvmlProcess[], after: NvmlProcess[]): NvmlProcess | undefined {
  const earlier = (entry: NvmlProcess): NvmlProcess | undefined =>
    before.find((other): boolean => other.pid === entry.pid);
  const growth = (entry: NvmlProcess): number => entry.bytes - (earlier(entry)?.bytes ?? 0);
  const moved = after
    .filter((entry): boolean => !earlier(entry) || growth(entry) > 0)
    .sort((a, b): number => growth(b) - growth(a));
  return moved.find((entry): boolean => entry.pid === pid) ?? moved[0];
}

interface Timed {
  status: number;
  us: number;
}

/** Times a call on the agent's own clock. The three requests go in one write, so it never waits for this process. */
export async function timed(library: Library, name: string, ...args: Argument[]): Promise<Timed> {
  const { caller } = library;
  const [address, clock] = [await library.address(name), await caller.dlsym(0n, 'clock_gettime')];
  if (address === 0n) throw new VgpuError('NO_DRIVER', `the driver has no ${name}`);
  const [start, end] = [Buffer.alloc(16), Buffer.alloc(16)];
  const [, { status }]: [Reply, Reply, Reply] = await Promise.all([
    caller.call(clock, CLOCK_MONOTONIC, start),
    caller.call(address, ...args),
    caller.call(clock, CLOCK_MONOTONIC, end),
  ]);
  const ns = (time: Buffer): bigint => time.readBigInt64LE() * 1_000_000_000n + time.readBigInt64LE(8);
  return { status, us: Math.round(Number(ns(end) - ns(start)) / 1000) };
}

/** The same, for a call that must succeed. Returns microseconds. */
export async function mustTime(library: Library, name: string, ...args: Argument[]): Promise<number> {
  const { status, us } = await timed(library, name, ...args);
  if (status !== 0) throw new VgpuError('FAILED', `${name} failed with error ${status}`);
  return us;
}
