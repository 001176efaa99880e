// A Vulkan device that takes work described in words: see fixtures/work.c.
import { expect, type TestContext } from 'vitest';
import type { Caller } from '../../lib/harness/agent';
import { compile, SHARED } from '../exec/fixtures';
import type { Env, Program } from '../support';
import { NOW_GLOBAL, type Rig, type StartOptions, startVulkan, workstationDriver } from './support';

export const SUBMIT_CALLS = ['vkQueueSubmit', 'vkQueueSubmit2', 'vkQueueSubmit2KHR'];

/** The workstation's queues. Lavapipe has only the first. */
export const Queue = { first: 0, second: 1, transfer: 2, noTimestamps: 3, protected: 4 };

export function capped(percent: number): Env {
  return { CUDA_DEVICE_SM_LIMIT: `${percent}`, GPU_CORE_UTILIZATION_POLICY: 'force' };
}

export class Work {
  constructor(
    readonly caller: Caller,
    readonly handle: bigint,
  ) {}

  static async open(caller: Caller, { id = 0, grouped = false } = {}): Promise<Work> {
    return new Work(caller, (await caller.call('work_open', id, +grouped)).value);
  }

  async call(name: string, ...args: (string | number)[]): Promise<number> {
    return (await this.caller.call(`work_${name}`, this.handle, ...args)).status;
  }

  trySubmit(text: string, { queue = Queue.first, call = 'vkQueueSubmit' } = {}): Promise<number> {
    return this.call('submit', queue, call, text);
  }

  async submit(...args: Parameters<Work['trySubmit']>): Promise<void> {
    expect(await this.trySubmit(...args)).toBe(0);
  }

  /** For the queue's fence. */
  async wait(queue = Queue.first): Promise<void> {
    expect(await this.call('wait', queue)).toBe(0);
  }

  /** Submits with the fence and waits for it, so many times. */
  async repeat(times: number, text: string, { queue = Queue.first, call = 'vkQueueSubmit' } = {}): Promise<void> {
    expect(await this.call('repeat', queue, call, `${text} f`, times)).toBe(0);
  }

  /** The same device, from another thread. */
  thread(index: number): Work {
    return new Work(this.caller.thread(index), this.handle);
  }
}

export async function startWork(
  t: TestContext,
  rig: Rig,
  env: Env,
  options: StartOptions & { grouped?: boolean } = {},
) {
  const { grouped, ...rest } = options;
  const program = await startVulkan(t, rig, env, rest);
  await program.agent.dlopen(compile('vulkan/fixtures/work.c', SHARED), NOW_GLOBAL);
  return { ...program, work: await Work.open(program.agent, { grouped }) };
}

/** What the workstation's driver has to say, in a program that uses it. */
export async function driverOf({ agent }: Program) {
  await agent.dlopen(workstationDriver(), NOW_GLOBAL);
  const busyMs = async (card = 0) => Number((await agent.call('workstation_busy_ns', card)).value) / 1e6;
  return {
    busyMs,
    /** The calls that it has had since the last look, parted by `;`. */
    async trace(): Promise<string> {
      const text = Buffer.alloc(4096);
      await agent.call('workstation_trace', text);
      return text.toString('utf8', 0, text.indexOf(0)).replace(/ ; $/, '');
    },
    /** The percentage of a card's time that the program takes during a job. */
    async share(job: () => Promise<unknown>, card = 0): Promise<number> {
      const [before, began] = [await busyMs(card), performance.now()];
      await job();
      return (100 * ((await busyMs(card)) - before)) / (performance.now() - began);
    },
  };
}
