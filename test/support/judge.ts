// What one test's processes hold on a real card, by NVML in a process without the shim.
//
// The card's own total will not do: it runs some MiB above its processes' figures, and other tests may share the card.
import { readFileSync } from 'node:fs';
import { type Argument, Cuda, type Nvml, type Route } from '../../lib/harness/agent';
import type { Agent } from '../../lib/harness/agent/agent';
import { processFigures } from '../../lib/harness/bed';
import { MiB } from './target';

/** What NVML's lists give: each process's figure under its own PID or another, one figure for all, or none. */
export type Lists = 'own' | 'host' | 'shared' | 'none';

const sum = (values: Iterable<number>) => [...values].reduce((a, b) => a + b, 0);

const ENDS_CONTEXT = /^cu(CtxDestroy|DevicePrimaryCtx(Reset|Release))/;

/** CUDA on a real card. It keeps count of managed memory, which NVML's figure for a process leaves out. */
export class GuardedCuda extends Cuda {
  private readonly managed = new Map<bigint, number>();

  constructor(
    private readonly agent: Agent,
    route: Route | undefined,
    private readonly judge: Judge,
  ) {
    super(agent, route);
  }

  get managedBytes(): number {
    return this.agent.child.exitCode === null && this.agent.child.signalCode === null ? sum(this.managed.values()) : 0;
  }

  override async call(name: string, ...args: Argument[]): Promise<number> {
    const bytes = name === 'cuMemAllocManaged' ? Number(args[1]) : 0;
    if (bytes > 0 && bytes > (await this.judge.managedRoom()))
      throw new Error(`${bytes} bytes of managed memory is more than the card has free, and could hang it`);
    const status = await super.call(name, ...args);
    if (status !== 0) return status;
    if (bytes > 0) this.managed.set((args[0] as Buffer).readBigUInt64LE(), Math.ceil(bytes / (2 * MiB)) * 2 * MiB);
    if (name.startsWith('cuMemFree')) this.managed.delete(BigInt(args[0] as bigint));
    if (!ENDS_CONTEXT.test(name)) return status;
    for (const pointer of this.managed.keys())
      if ((await super.call('cuPointerGetAttribute', Buffer.alloc(8), 1, pointer)) !== 0) this.managed.delete(pointer);
    return status;
  }
}

export class Judge {
  readonly programs: GuardedCuda[] = [];
  lists: Lists = 'own';
  private readonly ours = new Set<number>();
  private idleBytes = 0;

  /** `mark` is in the environment of each of the test's processes. */
  constructor(
    readonly nvml: Nvml,
    private readonly mark: string,
  ) {}

  /** Call it before the test starts any process. */
  async begin(lists: Lists): Promise<void> {
    this.lists = lists;
    this.idleBytes = 0;
    this.idleBytes = await this.used();
  }

  figures(): Promise<Map<number, number>> {
    return processFigures(this.nvml, 0);
  }

  async used(): Promise<number> {
    if (this.lists === 'none') return (await this.nvml.memory()).used - this.idleBytes;
    const figures = [...(await this.figures())].filter(([pid]) => this.lists !== 'own' || this.isOurs(pid));
    return sum(figures.map(([, bytes]) => bytes)) + this.managedBytes() - this.idleBytes;
  }

  /** Managed memory that nobody has touched yet shows as free, and so does what a neighbour is about to take. */
  async managedRoom(): Promise<number> {
    return ((await this.nvml.memory()).free - this.managedBytes()) * 0.9;
  }

  private managedBytes(): number {
    return sum(this.programs.map((program) => program.managedBytes));
  }

  /** A dying process has no environment, and may still be listed. */
  private isOurs(pid: number): boolean {
    try {
      if (readFileSync(`/proc/${pid}/environ`, 'latin1').includes(this.mark)) this.ours.add(pid);
    } catch {}
    return this.ours.has(pid);
  }
}
