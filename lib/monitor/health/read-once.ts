import { fork } from 'node:child_process';
import { join } from 'node:path';
import { addon, type NvmlFailure, type NvmlLibrary, type Reading } from '../../core/addon';
import { type AsyncOptions, nvmlLibrary } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { packageRoot } from '../../core/paths';

export const READ_DEADLINE_MS = 20_000;

export interface ReadRequest {
  parent: number;
  library: NvmlLibrary;
  deadlineMs: number;
  skip?: number[];
}

export interface ReadResult {
  readings: Reading[];
  failure?: NvmlFailure;
  /** The NVML function that had not returned by the deadline. */
  hungCall?: string;
}

/** Readers that have not exited. One that is stuck in the kernel can't be killed, so they must not pile up. */
let running = 0;
const MOST_RUNNING = 4;

export const isReading = (): boolean => running > 0;

/**
 * Reads every card once, in a process of its own: a call that hangs then ends with that process, and leaves no card open.
 * With `use` it reads their memory and processes in place of their health, and asks nothing of those at the indices in
 * `skip`.
 */
export async function readOnce(options: AsyncOptions, use?: { skip: number[] }): Promise<ReadResult> {
  addon(); // fails here if it is not built
  if (running >= MOST_RUNNING) return { readings: [], hungCall: 'an earlier call' };
  const main = join(packageRoot, 'dist', 'monitor', 'health', 'read-once-main.js');
  const request: ReadRequest = {
    parent: process.pid,
    library: nvmlLibrary(options),
    deadlineMs: READ_DEADLINE_MS,
    ...use,
  };
  const child = fork(main, [JSON.stringify(request)], {
    execArgv: [],
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    killSignal: 'SIGKILL',
    signal: options.signal,
  });
  running++;
  return new Promise((resolve, reject) => {
    child.once('message', (result: ReadResult) => {
      resolve(result);
      child.channel?.unref();
      child.unref();
    });
    child.on('error', reject).on('close', (status, killedBy) => {
      running--;
      reject(new VgpuError('NVML', `the process that asks NVML ended with ${killedBy ?? `status ${status}`}`));
    });
  });
}
