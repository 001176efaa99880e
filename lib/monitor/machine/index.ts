import { setTimeout as sleep } from 'node:timers/promises';
import type { AsyncOptions } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { settlesWithin } from '../../core/timers';
import { MachineReader } from './reader';
import type { MachineStatus } from './types';

export type * from './types';

export type MachineOptions = AsyncOptions;

export interface WatchMachineOptions extends MachineOptions {
  /** From one status to the next. Default: 1000. */
  intervalMs?: number;
}

/** Each question to the driver takes a process, and wakes every card. */
export const SURVEY_EVERY_MS = 2000;

const LONGEST_INTERVAL_MS: number = 2 ** 31 - 1;

/** Everyone on every card, the reserves and the queue. Without a driver it still gives the groups, if there are any. */
export async function getMachine(options: MachineOptions = {}): Promise<MachineStatus> {
  options.signal?.throwIfAborted();
  const reader = new MachineReader(options);
  await reader.refresh({ signal: options.signal });
  const status: MachineStatus = reader.read(true);
  const { groups, unreadable, otherGroups, queue } = status;
  if (reader.driverError && [groups, unreadable, otherGroups, queue].every(({ length }) => length === 0))
    throw reader.driverError;
  return status;
}

/** The same, again and again, until the loop is left or `signal` aborts. It goes on while the driver fails. */
export async function* watchMachine(options: WatchMachineOptions = {}): AsyncGenerator<MachineStatus, void> {
  const { intervalMs = 1000 } = options;
  if (typeof intervalMs !== 'number' || !(intervalMs >= 1 && intervalMs <= LONGEST_INTERVAL_MS))
    throw new VgpuError('USAGE', `intervalMs is ${intervalMs}; give a number from 1 to ${LONGEST_INTERVAL_MS}`);
  const ending = new AbortController();
  const signal: AbortSignal = AbortSignal.any([ending.signal, options.signal ?? []].flat());
  const reader = new MachineReader(options);
  try {
    let askedAt: number = performance.now();
    await reader.refresh({ signal });
    while (!signal.aborted) {
      yield reader.read(true);
      await sleep(intervalMs, undefined, { signal });
      if (performance.now() - askedAt < SURVEY_EVERY_MS) continue;
      askedAt = performance.now();
      await settlesWithin(reader.refresh({ signal }), SURVEY_EVERY_MS);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    ending.abort();
  }
}
