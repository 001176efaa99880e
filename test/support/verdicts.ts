// What the scenarios assert, always against the driver's figures.
import { expect } from 'vitest';
import { CUDA_ERROR_OUT_OF_MEMORY, type Cuda } from '../../lib/harness/agent';
import { eventually, type Machine, type Program } from './machine';
import { MiB, page, roundDown, slack } from './target';

export const OOM = CUDA_ERROR_OUT_OF_MEMORY;

/** The group's use, as a program is told it. */
export async function shown(m: Machine, cuda: Cuda): Promise<number> {
  const { total, free } = await cuda.memoryInfo();
  expect(total, 'a quota, since the card’s own figures would agree with themselves').toBeLessThan(m.cardBytes);
  return total - free;
}

export function expectAbout(actual: number, expected: number): void {
  expect(actual / MiB).toBeGreaterThanOrEqual((expected - slack) / MiB);
  expect(actual / MiB).toBeLessThanOrEqual((expected + slack) / MiB);
}

/** By how many MiB the use that is shown misses this figure. What is left of a page shows as used. */
async function shownError(m: Machine, cuda: Cuda, expected: () => number | Promise<number>): Promise<number> {
  const error = (await shown(m, cuda)) - (await expected());
  return error >= -slack && error < page + slack ? 0 : error / MiB;
}

export async function expectShown(m: Machine, cuda: Cuda, bytes: number): Promise<void> {
  expect(await shownError(m, cuda, () => bytes), `MiB above ${bytes / MiB}`).toBe(0);
}

/** Waits until the use that a program is shown is what the card has given up. */
export async function expectTrueUse(m: Machine, cuda: Cuda): Promise<void> {
  await eventually(() => shownError(m, cuda, () => m.used())).toBe(0);
}

/** A block of as many pages as fit in this is granted, and one a page larger is not. Leaves nothing allocated. */
export async function expectRoom(cuda: Cuda, bytes: number): Promise<void> {
  expect((await cuda.alloc(roundDown(bytes + slack) + page)).status, `more than ${bytes / MiB} MiB`).toBe(OOM);
  if (roundDown(bytes - slack) <= 0) return;
  const { status, value } = await cuda.alloc(roundDown(bytes - slack));
  expect(status, `${bytes / MiB} MiB`).toBe(0);
  expect(await cuda.free(value)).toBe(0);
}

/** Repeats an allocation until it fails, which must be for want of memory, and within `most` tries. */
export async function fill<T extends { status: number }>(take: () => Promise<T>, most: number): Promise<T[]> {
  const blocks: T[] = [];
  while (blocks.length < most) {
    const block = await take();
    if (block.status === OOM) return blocks;
    expect(block.status).toBe(0);
    blocks.push(block);
  }
  return expect.fail(`${most} allocations were granted, and none refused`);
}

/** The value of an attempt that must succeed. */
export async function granted(attempt: Promise<{ status: number; value: bigint }>): Promise<bigint> {
  const { status, value } = await attempt;
  expect(status).toBe(0);
  return value;
}

/** Initialisation fails, with one line that has all of these in it. */
export async function expectRefusalToStart({ cuda, stderr }: Program, ...mentions: string[]): Promise<void> {
  expect(await cuda.call('cuInit', 0)).not.toBe(0);
  expect(stderr().trimEnd().split('\n')).toHaveLength(1);
  for (const mention of mentions) expect(stderr()).toContain(mention);
  // A program that ignores the error gets no memory either.
  await cuda.start().catch(() => {});
  expect((await cuda.alloc(64 * MiB)).status).not.toBe(0);
}

/** CUDA and both versions of NVML show this total and this free figure. */
export async function expectView({ cuda, nvml }: Program, total: number, free: number) {
  const info = await cuda.memoryInfo();
  expect([info.total, await cuda.totalMemory()]).toEqual([total, total]);
  expectAbout(info.free, free);
  for (const version of [1, 2] as const) {
    const memory = await nvml.memory(0, version);
    expect(memory.total).toBe(total);
    expectAbout(memory.free, free);
    expect(memory.used + memory.free + memory.reserved).toBe(total);
  }
}
