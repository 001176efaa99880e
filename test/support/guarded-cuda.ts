import { type Agent, type Argument, Cuda, type Route } from '../../lib/harness/agent';
import { MiB } from './target';

const ENDS_CONTEXT = /^cu(CtxDestroy|DevicePrimaryCtx(Reset|Release))/;

/** CUDA on a real card. It keeps count of managed memory, which NVML's figure for a process leaves out. */
export class GuardedCuda extends Cuda {
  private readonly managed = new Map<bigint, number>();

  constructor(
    private readonly agent: Agent,
    route: Route | undefined,
    private readonly managedRoom: () => Promise<number>,
  ) {
    super(agent, route);
  }

  get managedBytes(): number {
    return this.agent.child.isRunning ? [...this.managed.values()].reduce((a, b) => a + b, 0) : 0;
  }

  override async call(name: string, ...args: Argument[]): Promise<number> {
    const bytes = name === 'cuMemAllocManaged' ? Number(args[1]) : 0;
    if (bytes > 0 && bytes > (await this.managedRoom()))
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
