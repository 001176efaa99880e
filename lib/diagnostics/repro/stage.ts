// The machine that a repro or a check runs on: this one, or a simulated one of its own.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { type Card, DRIVER_FIX, listCards, pickCard } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { resolveTarget, type TargetOptions } from '../../core/target';
import { Agent, type AgentOptions, Cuda, OUT } from '../../harness/agent';
import { createMachine, type Machine } from '../../harness/simulator';
import { softwareVulkan } from '../../harness/vulkan';
import { type Launch, prepareLaunch } from '../../quota/launch';

export interface StageOptions extends TargetOptions {
  /** An index or a UUID. Default: CUDA's first device. */
  device?: string | number;
}

export interface Stage {
  /** Scratch space, removed afterwards. */
  folder: string;
  /** Hand these to any other call of the API. In `env`, CUDA's first device is the chosen one. */
  target: Required<TargetOptions>;
  /** Only when simulated. */
  machine?: Machine;
  /** False for a simulated card where Mesa's software Vulkan is absent. */
  mayHaveVulkan: boolean;
}

export interface CudaDevice {
  name: string;
  uuid: string;
  totalBytes: number;
  /** The driver's, such as 12080. */
  cudaVersion: number;
}

export const SOFTWARE_VULKAN_FIX = "Install Mesa's software Vulkan: apt install mesa-vulkan-drivers libvulkan1";

const SIMULATED_CARD_BYTES: number = 24 * 2 ** 30;
const AGENT_TIMEOUT_MS = 60_000;
const NAME_BYTES = 256;

/** `env` with no GPU shim in force, and every other preload kept. */
export function unshimmed(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const others = (env.LD_PRELOAD ?? '').split(/[\s:]+/).filter((entry) => entry && !basename(entry).includes('vgpu'));
  // The variable is for a shim in /etc/ld.so.preload, which can't be left out.
  return { ...env, LD_PRELOAD: others.join(':') || undefined, CUDA_DISABLE_CONTROL: 'true' };
}

/**
 * A launch that is to run into its limit. It gets a group of its own, so as not to starve the one that the caller's
 * variables name. Inside a limited container it stays in that group, as any command does.
 */
export function launchApart({ target }: Stage, memory: number): Launch {
  const chosen = resolveTarget(target).preloaded ? /^$/ : /^(VGPU_(GROUP|LEDGER)$|CUDA_DEVICE_\w+_LIMIT)/;
  const env = Object.fromEntries(Object.entries(target.env).filter(([name]) => !chosen.test(name)));
  return prepareLaunch({ ...target, env, memory, measure: true });
}

/** Lends an agent for a short job. If the driver hangs it, the job fails. */
export async function withAgent<T>(options: AgentOptions, job: (agent: Agent) => Promise<T>): Promise<T> {
  const agent = new Agent(options);
  let timer: NodeJS.Timeout | undefined;
  const hang = new Promise<never>((_, reject): void => {
    timer = setTimeout(reject, AGENT_TIMEOUT_MS, new VgpuError('FAILED', `no answer in ${AGENT_TIMEOUT_MS / 1000} s`));
  });
  try {
    return await Promise.race([job(agent), hang]);
  } finally {
    await Promise.race([agent.kill(), hang.catch((): void => {})]);
    clearTimeout(timer);
  }
}

/** CUDA's first device, as it is without a shim. NVML's order does not tell which card that is. */
export function firstDevice({ target: { env } }: Stage): Promise<CudaDevice> {
  return withAgent({ env: unshimmed(env) }, async (agent) => {
    const cuda = new Cuda(agent);
    await cuda.must('cuInit', 0);
    const name = Buffer.alloc(NAME_BYTES);
    await cuda.must('cuDeviceGetName', name, NAME_BYTES, 0);
    return {
      name: name.toString('utf8', 0, name.indexOf(0)),
      uuid: await cuda.uuid(0),
      totalBytes: await cuda.totalMemory(0),
      cudaVersion: Number(await cuda.must('cuDriverGetVersion', OUT)),
    };
  }).catch((cause: Error) => {
    throw new VgpuError('NO_DRIVER', `CUDA does not start, even without the shim (${cause.message})`, { cause });
  });
}

export function driverFix({ CUDA_VISIBLE_DEVICES: visible }: NodeJS.ProcessEnv): string {
  return visible === undefined ? DRIVER_FIX : `Check CUDA_VISIBLE_DEVICES, which is '${visible}'. ${DRIVER_FIX}`;
}

export async function cardOf(stage: Stage): Promise<Card> {
  const { uuid } = await firstDevice(stage).catch((cause: VgpuError) => {
    throw new VgpuError(cause.code, `${cause.message}. ${driverFix(stage.target.env)}`, { cause });
  });
  return pickCard(listCards(stage.target), uuid);
}

export async function onStage<T>(
  options: StageOptions & { vulkan?: boolean; simulatedCards?: number },
  job: (stage: Stage) => Promise<T>,
): Promise<T> {
  const { simulate = false, device, simulatedCards = 1 } = options;
  const env = { ...(options.env ?? process.env) };
  const folder = mkdtempSync(join(tmpdir(), 'vgpu-repro-'));
  try {
    const vulkan = simulate && options.vulkan ? await softwareVulkan(env) : undefined;
    const cards = Array.from({ length: simulatedCards }, (_, index) => ({
      bytes: SIMULATED_CARD_BYTES,
      uuid: index === 0 ? vulkan?.uuid : undefined,
    }));
    const machine = simulate ? createMachine(folder, { cards }) : undefined;
    if (machine) {
      delete env.CUDA_VISIBLE_DEVICES;
      Object.assign(env, vulkan?.env, { VGPU_SIM_STATE: machine.statePath });
    }
    const target = { simulate, env: resolveTarget({ simulate, env }).env };
    if (device !== undefined) target.env.CUDA_VISIBLE_DEVICES = pickCard(listCards(target), device).uuid;
    return await job({ folder, target, machine, mayHaveVulkan: !simulate || vulkan !== undefined });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
