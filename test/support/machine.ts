// One test's machine: a simulated one of its own, or the real GPU, with a private VGPU_HOME either way.
import { execFile } from 'node:child_process';
import { closeSync, copyFileSync, mkdtempSync, openSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir, version } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { expect, type TestContext } from 'vitest';
import { packageRoot, simulatorDir } from '../../lib/core/paths';
import { Agent, Cuda, Nvml, type Route } from '../../lib/harness/agent';
import { createMachine, type Fault, type MachineOptions, type Machine as Simulator } from '../../lib/harness/simulator';
import type { GroupStatus } from '../../lib/quota/groups';
import { GuardedCuda, Judge, type Lists } from './judge';
import { agentPath, agentPrefix, cleanEnvironment, GiB, MiB, native, onGpu, profile, shim, slack } from './target';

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

export const eventually = <T>(read: () => T) => expect.poll(read, { timeout: 20_000, interval: 20 });

export class Machine {
  readonly home = mkdtempSync(join(tmpdir(), 'vgpu-test-'));
  /** The bytes that one context takes, by the driver's figure. */
  context = 0;
  /** The first card's size, as CUDA gives it. */
  cardBytes = 0;
  /** Whether NVML has a figure for each process, by which the shim measures what no hook sees. */
  hasProcessFigures = true;
  private readonly agents: Agent[] = [];
  private readonly simulator?: Simulator;
  private readonly base: Env = { ...cleanEnvironment(), VGPU_HOME: this.home, TEST_MACHINE: this.home };
  private unshimmedNvml?: Nvml;
  private gpu?: Judge;

  constructor(t: TestContext, options?: MachineOptions) {
    t.onTestFinished(() => this.dispose());
    if (!options) return;
    const knobs = { ...profile?.knobs, ...options };
    this.context = knobs.contextBytes ?? 300 * MiB;
    const cards = options.cards ?? [{ bytes: profile?.cardBytes ?? 24 * GiB }];
    this.cardBytes = cards[0]!.bytes - (knobs.reservedBytes ?? 0);
    this.hasProcessFigures = ['own', 'host'].includes(knobs.nvmlPids ?? 'own');
    this.simulator = createMachine(this.home, { ...knobs, cards, contextBytes: this.context });
    const libraries = this.simulator.env.LD_LIBRARY_PATH.replaceAll(simulatorDir, join(native, 'simulator'));
    Object.assign(this.base, this.simulator.env, { LD_LIBRARY_PATH: libraries });
  }

  get sim(): Simulator {
    if (!this.simulator) throw new Error('this scenario needs the simulator: make its machine with simulated()');
    return this.simulator;
  }

  /** NVML in a process without the shim. */
  get judge(): Nvml {
    this.unshimmedNvml ??= this.bare().nvml;
    return this.unshimmedNvml;
  }

  /** What this test's processes hold on a card, by the driver's figure. */
  async used(card = 0): Promise<number> {
    if (this.simulator) return this.simulator.truth().cards[card]!.usedBytes;
    return this.gpu!.used();
  }

  /** The most that they have held. A GPU keeps no such figure, so there it is what they hold now. */
  async peak(card = 0): Promise<number> {
    return this.simulator ? this.simulator.truth().cards[card]!.peakBytes : this.used(card);
  }

  /** A limit that leaves this much room above so many contexts. */
  limit(room = GiB, contexts = 1): number {
    return contexts * this.context + room;
  }

  bareEnv(env: Env = {}): Env {
    return { ...this.base, ...env };
  }

  /** With the shim preloaded. A number is a limit. */
  env(env: Env | number = {}): Env {
    return this.bareEnv({ LD_PRELOAD: shim, ...(typeof env === 'number' ? limited(env) : env) });
  }

  /** A program under the shim that has made no call yet. */
  spawn(env: Env | number = this.limit(), { route, wrapper = [], ...options }: ProgramOptions = {}): Program {
    const log = join(this.home, `stderr-${this.agents.length}`);
    const stderr = openSync(log, 'a');
    const all = this.env(env);
    // A wrapper is this machine's own program, and cannot load a shim that is meant for an emulator.
    const late = wrapper.length > 0 && agentPrefix.length > 0 ? ['env', `LD_PRELOAD=${all.LD_PRELOAD ?? ''}`] : [];
    if (late.length > 0) all.LD_PRELOAD = undefined;
    const prefix = [...wrapper, ...late, ...agentPrefix];
    const agent = new Agent({ program: agentPath, ...options, env: all, prefix, stderr });
    closeSync(stderr);
    this.agents.push(agent);
    const nvml = new Nvml(agent, route === 'link' ? route : 'dlsym');
    const cuda = this.gpu ? new GuardedCuda(agent, route, this.gpu) : new Cuda(agent, route);
    if (cuda instanceof GuardedCuda) this.gpu?.programs.push(cuda);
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

  /** Adds a fault, and returns a function that says how many calls it has seen and struck. */
  fault(fault: Fault): () => { seen: number; struck: number } {
    const index = this.sim.truth().faults.length;
    this.sim.fault(fault);
    return () => this.sim.truth().faults[index]!;
  }

  /** Waits until a program's shim has had a tick, from start to finish. Each begins by asking for the card's use. */
  async tick({ agent }: Program): Promise<void> {
    if (!this.simulator) return sleep(1500); // nothing outside a real driver shows who queries it
    const queries = this.fault({ call: 'nvmlDeviceGetMemoryInfo', pid: agent.pid, action: 'count', times: 0 });
    await eventually(() => queries().seen).toBeGreaterThanOrEqual(2);
  }

  /** Copies the shim into a folder of its own, as an operator would, so that files can be put beside it. */
  install(): { folder: string; env: Env } {
    const folder = mkdtempSync(join(this.home, 'installed-'));
    copyFileSync(shim, join(folder, 'libvgpu.so'));
    return { folder, env: { LD_PRELOAD: join(folder, 'libvgpu.so') } };
  }

  ledgers(): string[] {
    const files = readdirSync(this.home, { recursive: true, encoding: 'utf8' });
    return files.filter((file) => file.endsWith('.ledger')).map((file) => join(this.home, file));
  }

  /** Runs vgpu-ctl, which is always this checkout's own build, and returns its output. */
  async cli(...args: string[]): Promise<string> {
    const env = this.bareEnv({ ...this.simulator?.env });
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
    this.base.CUDA_VISIBLE_DEVICES = await this.judge.uuid();
    const gpu = new Judge(this.judge, `TEST_MACHINE=${this.home}\0`);
    this.gpu = gpu;
    if (!measured) {
      const [before, idleBytes] = [await gpu.figures(), (await this.judge.memory()).used];
      const programs = [await this.start({ LD_PRELOAD: undefined }), await this.start({ LD_PRELOAD: undefined })];
      const [after, usedBytes] = [await gpu.figures(), (await this.judge.memory()).used];
      const rises = [...after].map(([pid, bytes]) => bytes - (before.get(pid) ?? 0)).filter((bytes) => bytes > slack);
      const own = after.get(programs[0]!.agent.pid);
      const lists = own ? 'own' : rises.length > 1 ? 'host' : rises.length > 0 ? 'shared' : 'none';
      const context =
        own || { host: rises[0]!, shared: rises[0]! / 2, none: (usedBytes - idleBytes) / 2 }[lists as 'host'];
      const cardBytes = await programs[0]!.cuda.totalMemory();
      measured = { lists, context, cardBytes, hasProcessFigures: lists === 'own' || lists === 'host' };
      for (const { agent } of programs) await agent.stop();
      if (!own) await eventually(async () => (await this.judge.memory()).used - idleBytes).toBeLessThanOrEqual(slack);
    }
    const { lists, ...figures } = measured;
    Object.assign(this, figures);
    await gpu.begin(lists);
  }

  private async dispose(): Promise<void> {
    const end = (agent: Agent) => {
      for (const stream of agent.child.stdio) stream?.destroy(); // ends its children, and an agent under a wrapper
      return agent.kill();
    };
    await Promise.all(this.agents.filter((agent) => agent !== this.unshimmedNvml?.caller).map(end));
    // A real driver takes a moment to get the memory back, and the next test measures the idle card.
    for (let i = 0; onGpu && i < 100 && (await this.used()) > slack; i++) await sleep(50);
    await Promise.all(this.agents.map(end));
    rmSync(this.home, { recursive: true, force: true, maxRetries: 3 });
  }
}

let measured: (Pick<Machine, 'context' | 'cardBytes' | 'hasProcessFigures'> & { lists: Lists }) | undefined;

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
