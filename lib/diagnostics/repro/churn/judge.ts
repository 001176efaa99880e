// What the workload's processes hold, by the driver's figures. No shim has a say here.

import { simulatorDir } from '../../../core/paths';
import { Agent, Nvml } from '../../../harness/agent';
import { processFigures } from '../../../harness/bed';
import { Machine } from '../../../harness/simulator';

export class Judge {
  /** Undefined on a real GPU. */
  readonly machine: Machine | undefined;
  /** The simulator's plain card gives exact figures. A real one, or a profile of one, does not. */
  readonly exact: boolean;
  private readonly agent: Agent;
  private readonly nvml: Nvml;
  private readonly idleBytes: Map<number, number> = new Map();
  private readonly pids: Set<number> = new Set();
  /** Settled by the first process, so that a later one whose PID is also some host PID is not taken for listed. */
  private listsOwn: boolean | undefined;

  constructor(env: NodeJS.ProcessEnv) {
    const simulated = env.VGPU_SIM_STATE && env.LD_LIBRARY_PATH?.split(':').includes(simulatorDir);
    this.machine = simulated ? new Machine(env.VGPU_SIM_STATE as string) : undefined;
    this.exact = Boolean(simulated) && !env.VGPU_SIM_PROFILE;
    this.agent = new Agent({ env: simulated ? { ...env, LD_LIBRARY_PATH: simulatorDir } : env });
    this.nvml = new Nvml(this.agent);
  }

  count(): Promise<number> {
    return this.nvml.count();
  }

  /** Notes what others hold on a card, which from now on does not count. */
  async adopt(index: number): Promise<{ uuid: string; freeBytes: number }> {
    this.idleBytes.set(index, await this.used(index));
    return { uuid: await this.nvml.uuid(index), freeBytes: (await this.nvml.memory(index)).free };
  }

  follow(pid: number): void {
    this.pids.add(pid);
  }

  /** On a GPU, by the processes' own figures if NVML has them. Those leave out managed memory. */
  async held(index: number): Promise<number> {
    const figures = this.machine ? [] : [...(await processFigures(this.nvml, index))];
    const own = figures.reduce((sum, [pid, bytes]) => sum + (this.pids.has(pid) ? bytes : 0), 0);
    this.listsOwn ??= own > 0;
    return this.listsOwn ? own : (await this.used(index)) - (this.idleBytes.get(index) ?? 0);
  }

  /** Has the simulator note the most that is held from now on. A GPU keeps no such figure. */
  watchPeak(): (index: number) => number {
    this.machine?.resetPeaks();
    return (index: number): number => {
      const card = this.machine?.truth().cards[index];
      return card ? card.peakBytes - (this.idleBytes.get(index) ?? 0) : 0;
    };
  }

  /** The simulator's truth has none of the driver's own bytes. NVML's figure has, and a GPU is allowed for them. */
  private async used(index: number): Promise<number> {
    return this.machine?.truth().cards[index]?.usedBytes ?? (await this.nvml.memory(index)).used;
  }

  async close(): Promise<void> {
    await this.agent.kill();
  }
}
