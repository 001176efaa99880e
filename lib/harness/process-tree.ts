// Finds a command's descendants by a mark in their environment, even in other sessions, where torchrun puts its ranks.
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { trySystem } from '../core/errors';

const GRACE_MS = 3000;

export function hasMark(pid: number, mark: string): boolean {
  return trySystem(() => readFileSync(`/proc/${pid}/environ`).includes(mark)) ?? false;
}

export function processesWith(mark: string): number[] {
  const pids = readdirSync('/proc').map(Number).filter(Number.isInteger);
  return pids.filter((pid) => hasMark(pid, mark));
}

/** Ends a process group, and every process with `mark` in its environment, so that none is left to hold memory. */
export async function endTree(mark: string, leader?: number, isRunning = (): boolean => false): Promise<void> {
  let left = processesWith(mark);
  for (const signal of ['SIGTERM', 'SIGKILL'] as const) {
    for (const pid of leader ? [-leader, ...left] : left) trySystem(() => process.kill(pid, signal));
    for (const until = performance.now() + GRACE_MS; (left.length > 0 || isRunning()) && performance.now() < until; ) {
      await sleep(10);
      left = processesWith(mark);
    }
  }
}
