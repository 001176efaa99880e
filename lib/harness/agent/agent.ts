import type { Duplex, Readable, Writable } from 'node:stream';
import { VgpuError } from '../../core/errors';
import { workloadPath } from '../../core/paths';
import { settlesWithin } from '../../core/timers';
import { Child, describeEnding, STUCK_WAIT_MS } from '../child';
import { type Argument, Channel, type Reply } from './channel';
import { Cuda } from './cuda';
import { Nvml } from './nvml';
import { textOf } from './structs';

export const RTLD_NOW = 2;
export const RTLD_DEFAULT = 0n;
const JOB_TIMEOUT_MS = 60_000;

export interface AgentOptions {
  /** The whole environment: LD_PRELOAD, limits and the simulator's variables go here. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  /** A command that runs the agent, such as `['vgpu-ctl', 'run', '--']`. */
  prefix?: string[];
  /** The agent's path. */
  program?: string;
  /** A file for its stderr. By default that is collected into `Exit.stderr`. */
  log?: string;
  /** How many times `fork` may be called. */
  forks?: number;
}

interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
  stderr: string;
}

/** One thread of an agent: something that calls native functions. */
export class Caller {
  constructor(
    readonly program: string,
    protected readonly channel: Channel,
    private readonly index: number = 0,
  ) {}

  /** Calls a function by address, or by its name in the global scope. Buffers hold afterwards what it wrote. */
  call(target: string | bigint, ...args: Argument[]): Promise<Reply> {
    return this.channel.send(this.index, target, args);
  }

  /** Another thread of the same process, from 1 to 63, started on its first call. */
  thread(index: number): Caller {
    return new Caller(this.program, this.channel, index);
  }

  async dlopen(library: string, flags: number = RTLD_NOW): Promise<bigint> {
    // Calling a function by name looks it up, and any look-up clears the loader's error, so these go by address.
    const dlerror = await this.dlsym(RTLD_DEFAULT, 'dlerror');
    const strncpy = await this.dlsym(RTLD_DEFAULT, 'strncpy');
    const { value } = await this.call('dlopen', library, flags);
    if (value !== 0n) return value;
    const cause = Buffer.alloc(512);
    const error = await this.call(dlerror);
    if (error.value !== 0n) await this.call(strncpy, cause, error.value, cause.length - 1);
    throw new VgpuError('NO_DRIVER', textOf(cause) || `cannot load ${library}`);
  }

  /** Zero if there is no such symbol. */
  async dlsym(handle: bigint, name: string): Promise<bigint> {
    return (await this.call('dlsym', handle, name)).value;
  }

  /** The C string at an address. */
  async text(address: bigint): Promise<string> {
    const bytes = Buffer.alloc((await this.call('strlen', address)).status);
    await this.call('memcpy', bytes, address, bytes.length);
    return bytes.toString();
  }

  /** Ends its input, so that it returns from `main`. */
  hangUp(): void {
    this.channel.end();
  }
}

/** A native process that makes calls on command. It ends with `stop`, `kill`, or this process. */
export class Agent extends Caller {
  readonly child: Child;
  readonly exited: Promise<Exit>;
  /** Each is loaded by its first call. */
  readonly cuda: Cuda = new Cuda(this);
  readonly nvml: Nvml = new Nvml(this);
  private forked: number = 0;

  constructor({ program = workloadPath('agent'), prefix = [], env, log, forks }: AgentOptions = {}) {
    const child = new Child([...prefix, program], { env, log, pipes: forks });
    super(program, new Channel(child.process.stdin as Writable, child.process.stdout as Readable));
    this.child = child;
    this.exited = child.ended.then((ending): Exit => {
      const { stderr } = child;
      this.channel.fail(
        new VgpuError('FAILED', `${program} ${describeEnding(ending)}${stderr && `: ${stderr.trim()}`}`),
      );
      return { code: ending.status, signal: ending.signal, stderr };
    });
  }

  /** The PID of the process that was started: the agent's, unless a prefix stays as its parent. */
  get pid(): number {
    return this.child.pid;
  }

  stop(): Promise<Exit> {
    this.hangUp();
    return this.exited;
  }

  kill(waitMs?: number): Promise<Exit> {
    void this.child.kill(waitMs);
    return this.exited;
  }

  /** As `kill`, and ends its forked children too, and an agent under a prefix. */
  close(waitMs?: number): Promise<Exit> {
    this.child.disconnect();
    return this.kill(waitMs);
  }

  /** A child made by `fork`, or by the raw system call. Call it while no other request is in flight. */
  async fork(how: 'fork' | 'clone' = 'fork'): Promise<{ pid: number; caller: Caller }> {
    const descriptor = 3 + this.forked++;
    const socket = this.child.process.stdio[descriptor] as Duplex | undefined;
    if (!socket) throw new VgpuError('USAGE', 'this agent has no channel left for a child: raise its `forks` option');
    const { status: pid } = await this.call(`@${how}`, descriptor);
    if (pid < 0) throw new VgpuError('FAILED', `${this.program} could not ${how}`);
    const channel = new Channel(socket, socket);
    socket.on('close', (): void => channel.fail(new VgpuError('FAILED', `the agent's child ${pid} has gone`)));
    const caller = new Caller(this.program, channel);
    // A channel closes when its child exits only if no other process has it open.
    await this.call('close', descriptor);
    for (let other = descriptor; other < this.child.process.stdio.length; other++) await caller.call('close', other);
    return { pid, caller };
  }
}

/** Lends an agent for a short job. If the driver hangs it, the job fails. */
export async function withAgent<T>(options: AgentOptions, job: (agent: Agent) => Promise<T>): Promise<T> {
  const agent = new Agent(options);
  const work = job(agent);
  const hasEnded = await settlesWithin(work, JOB_TIMEOUT_MS);
  await agent.close(hasEnded ? undefined : STUCK_WAIT_MS);
  if (!hasEnded) throw new VgpuError('FAILED', `no answer in ${JOB_TIMEOUT_MS / 1000} s`);
  return work;
}
