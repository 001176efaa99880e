// Where one trial runs: a temporary folder, an environment, a card, and the children that were started there.
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { VgpuError } from '../core/errors';
import { simulatorDir } from '../core/paths';
import type { TargetOptions } from '../core/target';
import { Agent, type AgentOptions } from './agent';
import { cleanEnvironment } from './environment';
import { Judge, type JudgeOptions } from './judge';
import type { ShimGroup } from './peers';
import { endTree } from './process-tree';
import { createMachine, type Machine, type MachineOptions } from './simulator';
import { Workload, type WorkloadOptions } from './workload';

export interface SandboxOptions {
  /** Default: this process's. */
  env?: NodeJS.ProcessEnv;
  /** Keep the preloads, limits and `VGPU_HOME` of `env`. Otherwise no shim is loaded or set, and the home is `folder`. */
  inherit?: boolean;
  /** Make a simulated machine for this sandbox alone. */
  simulate?: boolean;
  machine?: MachineOptions;
  /** After this long a workload has hung. */
  timeoutMs?: number;
  /** How long a killed child may take to exit. */
  killWaitMs?: number;
  /** `withSandbox` then kills the children, and rejects with the signal's reason. */
  signal?: AbortSignal;
}

interface StartOptions<Line> extends WorkloadOptions<Line> {
  group?: ShimGroup;
  /** Added last. */
  variables?: NodeJS.ProcessEnv;
}

export const TMPDIR_FIX = 'Set TMPDIR to a writable folder that may hold programs, with no space or colon in its path.';

function makeFolder(): string {
  try {
    return mkdtempSync(join(realpathSync(tmpdir()), 'vgpu-sandbox-'));
  } catch (cause) {
    throw new VgpuError('FAILED', `can't work in ${tmpdir()} (${(cause as Error).message}). ${TMPDIR_FIX}`, { cause });
  }
}

export class Sandbox {
  readonly folder: string = makeFolder();
  readonly env: NodeJS.ProcessEnv;
  /** Absent on a GPU. */
  machine: Machine | undefined;
  readonly #kills: (() => Promise<unknown>)[] = [];
  readonly #cleanups: (() => unknown)[] = [];
  #isClosing: boolean = false;

  /** Its owner must close it. `withSandbox` does that. */
  constructor(readonly options: SandboxOptions = {}) {
    const { env = process.env, inherit } = options;
    this.env = inherit ? { ...env } : { ...cleanEnvironment(env, 'preloads', 'settings'), VGPU_HOME: this.folder };
  }

  /** What to hand to a call of the API. */
  get target(): Required<TargetOptions> {
    return { simulate: this.machine !== undefined, env: this.env };
  }

  /** Puts later children on a new simulated machine. `driverFolder` holds the simulator's libraries. */
  simulate(options?: MachineOptions, driverFolder: string = simulatorDir): Machine {
    this.machine = createMachine(this.folder, options);
    const driver = this.machine.env.LD_LIBRARY_PATH.replaceAll(simulatorDir, driverFolder);
    const LD_LIBRARY_PATH = [driver, this.env.LD_LIBRARY_PATH].filter(Boolean).join(':');
    Object.assign(this.env, this.machine.env, { LD_LIBRARY_PATH });
    delete this.env.CUDA_VISIBLE_DEVICES;
    return this.machine;
  }

  start<Line>(
    argv: string[],
    { group, variables, env = this.env, ...options }: StartOptions<Line> = {},
  ): Workload<Line> {
    this.#checkOpen();
    const { timeoutMs, killWaitMs } = this.options;
    const command = group?.command(argv, env) ?? { argv, env };
    const workload = new Workload(command.argv, { timeoutMs, ...options, env: { ...command.env, ...variables } });
    this.#kills.push(() => workload.kill(killWaitMs));
    return workload;
  }

  agent(options: AgentOptions = {}): Agent {
    this.#checkOpen();
    const agent = new Agent({ env: this.env, ...options });
    this.#kills.push(() => agent.close(this.options.killWaitMs));
    return agent;
  }

  /** A new judge, which outlasts the children. */
  judge(options: JudgeOptions = {}): Judge {
    const judge = new Judge({ env: cleanEnvironment(this.env, 'shims'), machine: this.machine, ...options });
    this.onClose(() => judge.close());
    return judge;
  }

  /** `cleanup` runs once the children have been killed. */
  onClose(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  /** No child can be started after this. */
  async killChildren(): Promise<void> {
    this.#isClosing = true;
    await Promise.all(this.#kills.map((kill) => kill()));
  }

  async close(): Promise<void> {
    await this.killChildren();
    for (const cleanup of this.#cleanups) await cleanup();
    const remove = (): void => rmSync(this.folder, { recursive: true, force: true });
    try {
      remove();
    } catch {
      // A descendant has outlived its parent, and is still writing there.
      await endTree(this.folder);
      remove();
    }
  }

  #checkOpen(): void {
    if (this.#isClosing) throw new VgpuError('FAILED', 'the run has ended');
  }
}

/** Runs `use` in a new sandbox, and leaves no process or file behind. */
export async function withSandbox<T>(options: SandboxOptions, use: (sandbox: Sandbox) => Promise<T>): Promise<T> {
  const { signal } = options;
  signal?.throwIfAborted();
  const sandbox = new Sandbox(options);
  const kill = (): unknown => sandbox.killChildren();
  signal?.addEventListener('abort', kill);
  try {
    if (options.simulate) sandbox.simulate(options.machine);
    return await use(sandbox);
  } finally {
    signal?.removeEventListener('abort', kill);
    await sandbox.close();
    signal?.throwIfAborted();
  }
}
