// One test's machine: a simulated one of its own, or the real GPU, with a private VGPU_HOME either way.
import { execFile } from 'node:child_process';
import { copyFileSync, mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { version } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { expect, type TestContext } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { type Judge, managedRoom, type Reading, Sandbox } from '../../lib/harness';
import { type Agent, Cuda, Nvml, type Route } from '../../lib/harness/agent';
import type { Fault, MachineOptions, Machine as Simulator } from '../../lib/harness/simulator';
import type { GroupStatus } from '../../lib/quota/groups';
import { GuardedCuda } from './guarded-cuda';
import { agentPath, agentPrefix, GiB, MiB, native, onGpu, profile, shim, slack, testEnvironment } from './target';

export type Env = NodeJS.ProcessEnv;

export interface Program {
  agent: Agent;
  cuda: Cuda;
  nvml: Nvml;
  /** All that it has written there so far. */
  stderr(): string;
}

export interface ProgramOptions {
  route?: Route;
  /** A command that runs it, such as `unshare`. */
  wrapper?: string[];
  program?: string;
  forks?: number;
}

export const eventually = <T>(read: () => T, interval = 20) => expect.poll(read, { timeout: 20_000, interval });

/** A sandbox, with what scenarios need of it. */
export class Machine {
  private readonly sandbox = new Sandbox({ env: testEnvironment() });
  readonly home = this.sandbox.folder;
  readonly judge: Judge;
  /** The bytes that one context takes, by the driver's figure. */
  context = 0;
  /** The first card's size, as CUDA gives it. */
  cardBytes = 0;
  /** Whether NVML has a figure for each process, by which the shim measures what no hook sees. */
  hasProcessFigures = true;
  private readonly guarded: GuardedCuda[] = [];
  private spawned = 0;

  constructor(t: TestContext, options?: MachineOptions) {
    t.onTestFinished(() => this.dispose());
    this.sandbox.env.TEST_MACHINE = this.home;
    if (options) {
      const knobs = { ...profile?.knobs, ...options };
      this.context = knobs.contextBytes ?? 300 * MiB;
      const cards = options.cards ?? [{ bytes: profile?.cardBytes ?? 24 * GiB }];
      this.cardBytes = cards[0]!.bytes - (knobs.reservedBytes ?? 0);
      this.hasProcessFigures = ['own', 'host'].includes(knobs.nvmlPids ?? 'own');
      this.sandbox.simulate({ ...knobs, cards, contextBytes: this.context }, join(native, 'simulator'));
    }
    this.judge = this.sandbox.judge({ program: agentPath, prefix: agentPrefix, mark: `TEST_MACHINE=${this.home}\0` });
  }

  get sim(): Simulator {
    if (!this.sandbox.machine) throw new Error('this scenario needs the simulator: make its machine with simulated()');
    return this.sandbox.machine;
  }

  /** What this test's processes hold on a card, by the driver's figure. */
  async used(card = 0): Promise<number> {
    return (await this.judge.held(card)) + (this.judge.measure === 'card' ? 0 : this.managedBytes());
  }

  /** The most that they have held. A GPU keeps no such figure, so there it is what they hold now. */
  async peak(card = 0): Promise<number> {
    return onGpu ? this.used(card) : this.judge.peak(card)!.bytes;
  }

  /** A limit that leaves this much room above so many contexts. */
  limit(room = GiB, contexts = 1): number {
    return contexts * this.context + room;
  }

  bareEnv(env: Env = {}): Env {
    return { ...this.sandbox.env, ...env };
  }

  /** With the shim preloaded. A number is a limit. */
  env(env: Env | number = {}): Env {
    return this.bareEnv({ LD_PRELOAD: shim, ...(typeof env === 'number' ? limited(env) : env) });
  }

  /** A program under the shim that has made no call yet. */
  spawn(env: Env | number = this.limit(), { route, wrapper = [], ...options }: ProgramOptions = {}): Program {
    const log = join(this.home, `stderr-${this.spawned++}`);
    const all = this.env(env);
    // A wrapper is this machine's own program, and cannot load a shim that is meant for an emulator.
    const late = wrapper.length > 0 && agentPrefix.length > 0 ? ['env', `LD_PRELOAD=${all.LD_PRELOAD ?? ''}`] : [];
    if (late.length > 0) all.LD_PRELOAD = undefined;
    const prefix = [...wrapper, ...late, ...agentPrefix];
    const agent = this.sandbox.agent({ program: agentPath, ...options, env: all, prefix, log });
    const nvml = new Nvml(agent, route === 'link' ? route : 'dlsym');
    const cuda = onGpu ? new GuardedCuda(agent, route, () => this.managedRoom()) : new Cuda(agent, route);
    if (cuda instanceof GuardedCuda) this.guarded.push(cuda);
    return { agent, cuda, nvml, stderr: () => readFileSync(log, 'utf8') };
  }

  /** The same, without the shim. */
  bare(env: Env = {}, options?: ProgramOptions): Program {
    return this.spawn({ LD_PRELOAD: undefined, ...env }, options);
  }

  /** A program under the shim, with a context on its first device. */
  async start(env?: Env | number, options?: ProgramOptions): Promise<Program> {
    const program = this.spawn(env, options);
    await program.cuda.start().catch((error) => expect.fail(`${error.message}\n${program.stderr()}`));
    return program;
  }

  /** Two of them in one group, with 1 GiB of room between them. */
  async pair(env: Env = {}, options?: ProgramOptions): Promise<[Program, Program]> {
    const both = { ...limited(this.limit(GiB, 2)), ...env };
    return [await this.start(both, options), await this.start(both, options)];
  }

  /** Adds a fault, and returns a function that says how many calls it has seen and acted on. */
  fault(fault: Fault): () => { seen: number; struck: number } {
    const index = this.sim.truth().faults.length;
    this.sim.fault(fault);
    return () => this.sim.truth().faults[index]!;
  }

  /** Waits until a program's shim has had a tick, from start to finish. Each begins by asking for the card's use. */
  async tick({ agent }: Program): Promise<void> {
    if (!this.sandbox.machine) return sleep(1500); // nothing outside a real driver shows who queries it
    const queries = this.fault({ call: 'nvmlDeviceGetMemoryInfo', pid: agent.pid, action: 'count', times: 0 });
    // Each look starts a process, and ticks are half a second apart.
    await eventually(() => queries().seen, 100).toBeGreaterThanOrEqual(2);
  }

  /** Copies the shim into a folder of its own, as an operator would, so that files can be put beside it. */
  install(): { folder: string; env: Env } {
    const folder = mkdtempSync(join(this.home, 'installed-'));
    copyFileSync(shim, join(folder, 'libvgpu.so'));
    return { folder, env: { LD_PRELOAD: join(folder, 'libvgpu.so') } };
  }

  ledgers(): string[] {
    const files = readdirSync(this.home, { recursive: true, encoding: 'utf8' });
    return files
      .filter((file) => file.endsWith('.ledger') && !file.includes('.links/'))
      .map((file) => join(this.home, file));
  }

  /** Runs vgpu-ctl, which is always this checkout's own build, and returns its output. */
  async cli(...args: string[]): Promise<string> {
    const env = this.bareEnv({ ...this.sandbox.machine?.env });
    return (await promisify(execFile)(join(packageRoot, 'bin', 'vgpu-ctl'), args, { env })).stdout;
  }

  /** What `vgpu-ctl status` says of the only group. For testing what it reports, never for judging the quota. */
  async status(...args: string[]): Promise<GroupStatus> {
    const { groups } = JSON.parse(await this.cli('status', '--json', ...args));
    expect(groups).toHaveLength(1);
    return groups[0];
  }

  /** Keeps programs to NVML's first card, and finds what its lists show and what a context costs. */
  async measure(): Promise<void> {
    const { judge } = this;
    this.sandbox.env.CUDA_VISIBLE_DEVICES = await judge.nvml.uuid();
    if (!measured) {
      const [before, idle] = [await judge.figures(), await judge.read()];
      const programs = [await this.start({ LD_PRELOAD: undefined }), await this.start({ LD_PRELOAD: undefined })];
      const [after, busy] = [await judge.figures(), await judge.read()];
      // NVML lists each process under its own PID or the host's, or gives one figure for all, or none.
      const rises = [...after].map(([pid, bytes]) => bytes - (before.get(pid) ?? 0)).filter((bytes) => bytes > slack);
      const own = after.get(programs[0]!.agent.pid);
      measured = {
        measure: own ? 'process' : rises.length > 0 ? 'lists' : 'card',
        context: own || (rises.length > 1 ? rises[0]! : (rises[0] ?? busy.card - idle.card) / 2),
        cardBytes: await programs[0]!.cuda.totalMemory(),
        hasProcessFigures: !!own || rises.length > 1,
      };
      for (const { agent } of programs) await agent.stop();
      if (!own) await eventually(async () => (await judge.read()).card - idle.card).toBeLessThanOrEqual(slack);
    }
    const { measure, ...figures } = measured;
    Object.assign(this, figures);
    judge.measure = measure;
    await judge.begin();
  }

  private managedBytes(): number {
    return this.guarded.reduce((sum, cuda) => sum + cuda.managedBytes, 0);
  }

  /** Managed memory that nobody has touched yet shows as free. */
  private async managedRoom(): Promise<number> {
    return managedRoom((await this.judge.nvml.memory()).free - this.managedBytes(), 0);
  }

  private async dispose(): Promise<void> {
    await this.sandbox.killChildren();
    // The next test measures the idle card.
    if (onGpu) await this.judge.waitUntilAtMost(slack);
    await this.sandbox.close();
  }
}

let measured: (Pick<Machine, 'context' | 'cardBytes' | 'hasProcessFigures'> & { measure: keyof Reading }) | undefined;

/** For a scenario that holds an estimate to an exact figure: the card’s use is its processes’, and no more. */
export const NO_EXTRAS = { cardExtraBytes: 0, processExtraBytes: 0 };

export function limited(limit: number | string): Env {
  return { CUDA_DEVICE_MEMORY_LIMIT: `${limit}` };
}

/** What a scenario needs of the driver. Without it the shim promises nothing, and the test is skipped. */
export interface Needs {
  /** To measure memory that no hook sees. */
  processFigures?: boolean;
  /** To follow exported memory into other processes. */
  descriptorLocks?: boolean;
}

/** A machine for a scenario that runs on both the simulator and a GPU. */
export async function machine(t: TestContext, needs: Needs = {}): Promise<Machine> {
  const m = new Machine(t, onGpu ? undefined : {});
  if (onGpu) await m.measure();
  t.skip(!!needs.processFigures && !m.hasProcessFigures, 'this driver has no figure for a process');
  const lockless = onGpu ? version().includes('Jan 10 15:06:54 PST 2016') : profile?.knobs.descriptorLocks === false;
  t.skip(!!needs.descriptorLocks && lockless, 'this driver’s descriptors take no locks');
  return m;
}

/** A machine for a scenario that needs injected faults or more cards. On a GPU the test is skipped. */
export function simulated(t: TestContext, options: MachineOptions = {}): Machine {
  t.skip(onGpu, 'needs the simulator');
  return new Machine(t, options);
}
