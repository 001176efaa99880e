import { addon, type MemoryLimit, type Priority } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { PRIORITIES } from '../../core/priorities';
import { MiB } from '../../core/sizes';
import type { LimitEntry, LimitOptions } from './types';

const MEMORY_VARIABLE = 'CUDA_DEVICE_MEMORY_LIMIT';
const COMPUTE_VARIABLE = 'CUDA_DEVICE_SM_LIMIT';
const POLICY_VARIABLE = 'GPU_CORE_UTILIZATION_POLICY';
const PRIORITY_VARIABLE = 'VGPU_PRIORITY';
export const NO_COMPUTE_LIMIT = 100;

function toMemoryLimit(limit: string | number): MemoryLimit {
  if (typeof limit !== 'number') return addon().parseMemory(limit);
  if (limit > 0 && limit < MiB)
    throw new VgpuError(
      'USAGE',
      `the number ${limit} would be so many bytes; give a unit, as in '${limit}GiB' or '${limit}MiB'`,
    );
  // A part of a card's bytes is seldom whole.
  return addon().parseMemory(`${Math.floor(limit)}B`);
}

/** Checks a memory limit, and returns its plain spelling, such as `1536MiB` for `1.5g`. */
export function parseMemory(limit: string | number): string {
  return toMemoryLimit(limit).text;
}

/** A memory limit in bytes. Null for `none`, and for a percentage without `cardBytes`. */
export function memoryBytes(limit: string | number, cardBytes = 0): number | null {
  return addon().memoryBytes(toMemoryLimit(limit), cardBytes);
}

/** Checks a compute limit, and returns its percentage: 100 for no limit. */
export function parseCompute(limit: string | number): number {
  return addon().parseCompute(String(limit));
}

function checkPriority(priority: Priority): Priority {
  if (Object.hasOwn(PRIORITIES, priority)) return priority;
  throw new VgpuError('USAGE', `a priority is high, normal or low, not '${priority}'`);
}

export function parseLimits({ memory, compute, priority }: LimitOptions): LimitEntry {
  const percent: number | null = compute === undefined ? null : parseCompute(compute);
  return {
    card: null,
    memory: memory === undefined ? null : parseMemory(memory),
    compute: percent,
    strict: percent !== null && percent < NO_COMPUTE_LIMIT,
    ...(priority !== undefined && { priority: checkPriority(priority) }),
  };
}

export function isSet(entry: LimitEntry): boolean {
  return entry.memory !== null || entry.compute !== null || entry.priority !== undefined;
}

/** The variables that give these limits. */
export function toVariables(entries: readonly LimitEntry[]): Record<string, string> {
  const variables: Record<string, string> = {};
  for (const { card, memory, compute, strict, priority } of entries) {
    const suffix: string = card === null ? '' : `_${card}`;
    if (memory !== null) variables[MEMORY_VARIABLE + suffix] = memory;
    if (compute !== null) variables[COMPUTE_VARIABLE + suffix] = String(compute);
    if (compute !== null && strict) variables[POLICY_VARIABLE] = 'force';
    if (priority) variables[PRIORITY_VARIABLE] = priority;
  }
  return variables;
}

/** The general limits, then each card's. A file that does not exist sets none. */
export function readLimitsFile(path: string): LimitEntry[] {
  return addon().fileLimits(path);
}

/** Replaces a .conf file in one step. With no limits, removes it. */
export function writeLimitsFile(path: string, limits: LimitOptions): void {
  addon().saveLimits(path, [parseLimits(limits)]);
}
