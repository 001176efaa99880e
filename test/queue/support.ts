// Jobs in the queue, as their user sees them.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { ProcessTable } from '../../lib/core/processes';
import { background, bin } from '../cli/helpers';
import { type Env, eventually, type Machine, someWindow } from '../support';

/** Says which cards it got, and runs until its input closes. */
const HOLD = 'echo "on $CUDA_VISIBLE_DEVICES."; read -r line; exit 0';

export function job(t: TestContext, m: Machine, options: string, script = HOLD, env?: Env) {
  const run = background(t, bin, ['run', ...options.split(' '), '--', 'sh', '-c', script], m.bareEnv(env));
  return {
    ...run,
    starts: (cards = '0') => run.says(`on ${cards}.\n`),
    waits: (text: string | RegExp = 'in the queue: waiting') => run.says(text),
    hasStarted: () => /^on .*\.$/m.test(run.output()),
    finish() {
      run.child.stdin.end();
      return run.ended;
    },
  };
}

export async function started(t: TestContext, m: Machine, options: string, cards = '0', script?: string) {
  const run = job(t, m, options, script);
  await run.starts(cards);
  return run;
}

export async function queued(t: TestContext, m: Machine, options: string, text?: string | RegExp) {
  const run = job(t, m, options);
  await run.waits(text);
  return run;
}

/**
 * A waiter that does not answer within 100 ms is passed over, so a stall can change the order of any one attempt.
 * That says whether its jobs started in order.
 */
export const expectInOrder = (attempt: () => Promise<boolean>) => someWindow(attempt, (isInOrder) => isInOrder);

/** Whether the first of these is the next to start, and alone. */
export async function startsNext(...waiters: ReturnType<typeof job>[]): Promise<boolean> {
  await eventually(() => waiters.filter((waiter) => waiter.hasStarted())).toHaveLength(1);
  return waiters[0]!.hasStarted();
}

export const machineFolder = (m: Machine) => join(m.home, 'vgpu-machine');

/** The PIDs of the leaders that work in this folder, which each has open as its descriptor 3. */
export function leaders(folder: string): number[] {
  return readdirSync('/proc')
    .filter((pid) => {
      try {
        return (
          readFileSync(`/proc/${pid}/comm`, 'utf8') === 'vgpu-queue\n' &&
          readlinkSync(`/proc/${pid}/fd/3`).startsWith(folder)
        );
      } catch {
        return false;
      }
    })
    .map(Number);
}

/** Undefined once either has ended. */
export function keeperOf(leader: number): number | undefined {
  const processes = new ProcessTable();
  const parent = processes.get(processes.get(leader)?.parent ?? 0);
  return parent?.name === 'vgpu-keeper' ? parent.pid : undefined;
}
