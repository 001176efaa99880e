import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { workloadPath } from '../../core/paths';
import { type Command, type ShimGroup, type ShimLibrary, shimGroup, withoutShims } from '../peers';
import { createMachine, type Machine, type MachineOptions } from '../simulator';
import { Workload } from './workload';

export interface BedOptions {
  /** Make a simulated machine for this bed alone. Otherwise it is on CUDA's first device. */
  simulate?: boolean;
  machine?: MachineOptions;
  /** After this long a workload has hung. Default: a minute. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** CUDA's first device, as a process with no shim sees it. */
export interface Probe {
  name: string;
  driver: string;
  cuda: number;
  totalBytes: number;
  freeBytes: number;
  /** NVML's. */
  index: number;
  /** Of all the cards, in NVML's order. */
  uuids: string[];
}

export interface Limits {
  memoryBytes?: number;
  computePercent?: number;
}

/** Where one measurement runs: a card, a temporary folder, and the workloads that were started there. */
export class Bed {
  readonly folder: string;
  readonly env: NodeJS.ProcessEnv;
  /** Absent on a GPU. */
  readonly machine: Machine | undefined;
  readonly #timeoutMs: number;
  readonly #workloads: Workload<unknown>[] = [];

  constructor(folder: string, { simulate, machine, timeoutMs = 60_000 }: BedOptions) {
    this.folder = folder;
    this.machine = simulate ? createMachine(folder, machine) : undefined;
    this.env = { ...withoutShims(process.env), ...this.machine?.env, VGPU_HOME: folder };
    if (simulate) delete this.env.CUDA_VISIBLE_DEVICES;
    this.#timeoutMs = timeoutMs;
  }

  /** A new group under `library`, or under no shim if that is null. */
  async group(library: ShimLibrary | null, limits: Limits): Promise<ShimGroup> {
    if (!library) return { variables: {}, command: (argv, env): Command => this.#plain(argv, env) };
    const folder = mkdtempSync(join(this.folder, 'group-'));
    if (library.kind !== 'vgpu-manager') return shimGroup(library, { folder, uuids: [], ...limits });
    const group = shimGroup(library, { folder, uuids: (await this.probe()).uuids, ...limits });
    // In a cluster its settings file is there beforehand. Processes that race to write it can deadlock.
    await this.start([workloadPath('bench'), 'probe'], group).finish();
    return group;
  }

  /** Starts a program in a group, or with no shim. `variables` are added last. */
  start<Line>(argv: string[], group?: ShimGroup, variables: NodeJS.ProcessEnv = {}): Workload<Line> {
    const command = group ? group.command(argv, this.env) : this.#plain(argv);
    const workload = new Workload<Line>({ ...command, env: { ...command.env, ...variables } }, this.#timeoutMs);
    this.#workloads.push(workload);
    return workload;
  }

  async probe(): Promise<Probe> {
    try {
      return await this.start<Probe>([workloadPath('bench'), 'probe']).result();
    } catch (cause) {
      const fix = this.machine ? 'Rebuild it with: npm run build' : 'Run this where there is one, or add --simulate.';
      const what = this.machine ? 'The simulator' : 'An NVIDIA GPU';
      throw new VgpuError('NO_DRIVER', `${what} can't be used (${(cause as Error).message}). ${fix}`, { cause });
    }
  }

  async killAll(): Promise<void> {
    await Promise.all(this.#workloads.map((workload) => workload.kill()));
  }

  #plain([file = '', ...args]: string[], env: NodeJS.ProcessEnv = this.env): Command {
    return { file, args, env };
  }
}

/** Runs `use` on a new bed, and leaves no process or file behind. */
export async function withBed<Result>(options: BedOptions, use: (bed: Bed) => Promise<Result>): Promise<Result> {
  const { signal } = options;
  signal?.throwIfAborted();
  const folder = mkdtempSync(join(tmpdir(), 'vgpu-bed-'));
  let bed: Bed | undefined;
  const stop = (): unknown => bed?.killAll();
  signal?.addEventListener('abort', stop);
  try {
    bed = new Bed(folder, options);
    return await use(bed);
  } finally {
    signal?.removeEventListener('abort', stop);
    await stop();
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
    signal?.throwIfAborted();
  }
}
