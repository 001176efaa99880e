// The processes of one measurement.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sandbox } from '../../harness';
import type { Agent, Cuda, Nvml, NvmlMemory, NvmlProcess } from '../../harness/agent';
import { agreed } from './meters';
import type { Recorder } from './recorder';

export type Measurement = (processes: Processes, record: Recorder) => Promise<void>;

/** NVML's view of the card, from a process that uses no CUDA. */
export interface Monitor {
  nvml: Nvml;
  device: bigint;
  memory(version?: 1 | 2): Promise<NvmlMemory>;
  list(which?: 'Compute' | 'Graphics' | 'MPSCompute'): Promise<NvmlProcess[]>;
}

export class Processes {
  constructor(private readonly sandbox: Sandbox) {}

  /** An agent that has made no call yet. What it prints might name the machine, and is dropped. */
  spawn(options: { forks?: number } = {}): Agent {
    return this.sandbox.agent({ ...options, log: '/dev/null' });
  }

  /** An agent with a context, once the card's free memory has stopped moving. */
  async start(): Promise<Agent> {
    const agent = this.spawn();
    await agent.cuda.start();
    await agreed(
      async (): Promise<number> => sleep(10).then(async (): Promise<number> => (await agent.cuda.memoryInfo()).free),
    );
    return agent;
  }

  /** Of the card that `cuda`, which must be initialised, has as its first. */
  async monitor(cuda: Cuda): Promise<Monitor> {
    return this.monitorOf(await cuda.uuid());
  }

  async monitorOf(uuid: string): Promise<Monitor> {
    const { nvml } = this.spawn();
    const index = await nvml.indexOf(uuid);
    return {
      nvml,
      device: await nvml.device(index),
      memory: (version): Promise<NvmlMemory> => nvml.memory(index, version),
      list: (which): Promise<NvmlProcess[]> => nvml.processes(index, which),
    };
  }
}
