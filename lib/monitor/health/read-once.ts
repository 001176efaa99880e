import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { addon, type NvmlFailure, type Reading } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { packageRoot } from '../../core/paths';

export const READ_DEADLINE_MS = 20_000;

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
 * other cards, so this is done by a process of its own.
 */
export async function readOnce(library: string, signal?: AbortSignal): Promise<ReadResult> {
  addon(); // fails here if it is not built
  if (running >= MOST_RUNNING) return { readings: [], hungCall: 'an earlier call' };
  const main = join(packageRoot, 'dist', 'monitor', 'health', 'read-once-main.js');
  const child = spawn(process.execPath, [main, library, String(READ_DEADLINE_MS)], {
    stdio: ['ignore', 'pipe', 'ignore'],
    killSignal: 'SIGKILL',
    signal,
  });
  running++;
  return new Promise((resolve, reject) => {
    let text = '';
    // There is no stream if descriptors have run out.
    child.stdout?.setEncoding('utf8').on('data', (chunk: string) => {
      text += chunk;
      if (!text.endsWith('}\n')) return;
      resolve(JSON.parse(text.slice(text.lastIndexOf('{"readings"'))));
      child.stdout.destroy();
      child.unref();
    });
    child.on('error', reject).on('close', (status, killedBy) => {
      running--;
      reject(new VgpuError('NVML', `the process that asks NVML ended with ${killedBy ?? `status ${status}`}`));
    });
  });
}
