import { fork } from 'node:child_process';
import { join } from 'node:path';
import { addon, type NvmlFailure, type Reading } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { packageRoot } from '../../core/paths';

export const READ_DEADLINE_MS = 20_000;

export interface ReadRequest {
  parent: number;
  library: string;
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

/**
 * Reads every card once. NVML gives up a card's handle only when it shuts down, which would interrupt the watch on the
 * other cards, so this is done by a process of its own. With `use` it reads their memory and processes in place of their
 * health, and leaves the cards at the indices in `skip` alone.
 */
export async function readOnce(library: string, signal?: AbortSignal, use?: { skip: number[] }): Promise<ReadResult> {
  addon(); // fails here if it is not built
  if (running >= MOST_RUNNING) return { readings: [], hungCall: 'an earlier call' };
  const main = join(packageRoot, 'dist', 'monitor', 'health', 'read-once-main.js');
  const request: ReadRequest = { parent: process.pid, library, deadlineMs: READ_DEADLINE_MS, ...use };
  const child = fork(main, [JSON.stringify(request)], {
    execArgv: [],
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    killSignal: 'SIGKILL',
    signal,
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
