import { VgpuError } from '../../core/errors';
import { memoised } from '../../core/lazy';
import type { Caller } from './agent';
import type { Argument } from './channel';

/** How a program comes by a function's address. The last three are CUDA's alone. */
export const ROUTES = ['link', 'dlsym', 'cuGetProcAddress', 'cuGetProcAddress_v2', 'through-itself'] as const;
export type Route = (typeof ROUTES)[number];

/** Stands for an output argument of up to eight bytes in `attempt` and `must`. */
export const OUT: unique symbol = Symbol('out');

export interface Attempt {
  status: number;
  /** What the call wrote to `OUT`; zero if nothing. */
  value: bigint;
}

export function formatUuid(bytes: Buffer): string {
  return `GPU-${bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')}`;
}

/** One of the driver's libraries inside an agent. Functions go by their exported names, such as `cuMemAlloc_v2`. */
export class Library {
  /** A function's address by this route; zero if the driver lacks it. */
  readonly address: (name: string) => Promise<bigint> = memoised((name) => this.find(name));
  private opened: Promise<bigint> | undefined;

  constructor(
    readonly caller: Caller,
    private readonly soname: string,
    readonly route: Route,
  ) {}

  /** The library's `dlopen` handle. Throws `NO_DRIVER` if it can't be loaded. */
  handle(): Promise<bigint> {
    this.opened ??= this.caller.dlopen(this.soname);
    return this.opened;
  }

  /** Returns the call's status. */
  async call(name: string, ...args: Argument[]): Promise<number> {
    const address = await this.address(name);
    if (address === 0n) throw new VgpuError('NO_DRIVER', `${this.soname} has no ${name}: install a newer driver`);
    return (await this.caller.call(address, ...args)).status;
  }

  async attempt(name: string, ...args: (Argument | typeof OUT)[]): Promise<Attempt> {
    const out = Buffer.alloc(8);
    const status = await this.call(name, ...args.map((argument): Argument => (argument === OUT ? out : argument)));
    return { status, value: out.readBigUInt64LE() };
  }

  /** Throws unless the call succeeds. Returns what it wrote to `OUT`. */
  async must(name: string, ...args: (Argument | typeof OUT)[]): Promise<bigint> {
    const { status, value } = await this.attempt(name, ...args);
    if (status !== 0) throw new VgpuError('FAILED', `${name} failed with error ${status}`);
    return value;
  }

  protected async find(name: string): Promise<bigint> {
    if (this.route === 'link') {
      const linked = await this.caller.dlopen(`${this.caller.program}-linked.so`);
      const { value } = await this.caller.call(await this.caller.dlsym(linked, 'agent_linked'), name);
      // That library links every call that the shim hooks. For any other, all routes lead to the same address.
      if (value !== 0n) return value;
    }
    return this.caller.dlsym(await this.handle(), name);
  }
}
