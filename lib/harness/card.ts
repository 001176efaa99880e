// The card that a sandbox is on: choosing it, finding out about it with no shim, and setting a limit on it.
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { type Card, DRIVER_FIX, listCards, pickCard } from '../core/cards';
import { VgpuError } from '../core/errors';
import { workloadPath } from '../core/paths';
import { GiB } from '../core/sizes';
import { resolveTarget, type TargetOptions } from '../core/target';
import { type Launch, prepareLaunch } from '../quota/launch';
import { type Cuda, OUT, withAgent } from './agent';
import { cleanEnvironment } from './environment';
import { type Limits, nvshareGroup, type ShimGroup, type ShimLibrary, shimGroup } from './peers';
import { type Sandbox, withSandbox } from './sandbox';
import { softwareVulkan } from './vulkan';

export interface DeviceOptions extends TargetOptions {
  /** An index or a UUID. Default: CUDA's first device. */
  device?: string | number;
}

/** CUDA's first device, by CUDA alone. */
export interface CudaDevice {
  name: string;
  uuid: string;
  totalBytes: number;
  /** The driver's version of CUDA, such as 12080. */
  cuda: number;
}

/** The same, with NVML's figures for its memory. */
export interface CardFacts extends Omit<CudaDevice, 'uuid'> {
  driver: string;
  freeBytes: number;
  /** NVML's. */
  index: number;
  /** Of all the cards, in NVML's order. */
  uuids: string[];
}

export const formatCudaVersion = (cuda: number): string => `${Math.floor(cuda / 1000)}.${(cuda % 1000) / 10}`;

/**
 * Runs `use` in a sandbox with the user's own settings, where CUDA's first device is the chosen card. A simulated card
 * has Vulkan only if `vulkan` is set and Mesa's software driver is installed.
 */
export async function withCard<T>(
  options: DeviceOptions & { vulkan?: boolean; simulatedCards?: number; signal?: AbortSignal },
  use: (sandbox: Sandbox, mayHaveVulkan: boolean) => Promise<T>,
): Promise<T> {
  const { simulate, env = process.env, device, simulatedCards = 1, signal } = options;
  const vulkan = simulate && options.vulkan ? await softwareVulkan(env) : undefined;
  const cards = Array.from({ length: simulatedCards }, (_, index) => ({
    bytes: 24 * GiB,
    uuid: index === 0 ? vulkan?.uuid : undefined,
  }));
  return withSandbox({ env, inherit: true, simulate, machine: { cards }, signal }, (sandbox) => {
    Object.assign(sandbox.env, vulkan?.env, resolveTarget(sandbox.target).changes);
    if (device !== undefined) sandbox.env.CUDA_VISIBLE_DEVICES = pickCard(listCards(sandbox.target), device).uuid;
    return use(sandbox, !simulate || vulkan !== undefined);
  });
}

async function describeDevice(cuda: Cuda): Promise<CudaDevice> {
  await cuda.must('cuInit', 0);
  return {
    name: await cuda.name(),
    uuid: await cuda.uuid(),
    totalBytes: await cuda.totalMemory(),
    cuda: Number(await cuda.must('cuDriverGetVersion', OUT)),
  };
}

/** NVML's order does not tell which card CUDA has first. */
export function firstDevice({ env }: Sandbox): Promise<CudaDevice> {
  return withAgent({ env: cleanEnvironment(env, 'shims') }, ({ cuda }) => describeDevice(cuda)).catch(
    (cause: Error) => {
      throw new VgpuError('NO_DRIVER', `CUDA does not start, even without the shim (${cause.message})`, { cause });
    },
  );
}

export function driverFix({ CUDA_VISIBLE_DEVICES: visible }: NodeJS.ProcessEnv): string {
  return visible === undefined ? DRIVER_FIX : `Check CUDA_VISIBLE_DEVICES, which is '${visible}'. ${DRIVER_FIX}`;
}

export async function cardOf(sandbox: Sandbox): Promise<Card> {
  const { uuid } = await firstDevice(sandbox).catch((cause: VgpuError) => {
    throw new VgpuError(cause.code, `${cause.message}. ${driverFix(sandbox.env)}`, { cause });
  });
  return pickCard(listCards(sandbox.target), uuid);
}

/** Makes no context, so it takes nothing from the card. */
export async function readCardFacts(sandbox: Sandbox): Promise<CardFacts> {
  try {
    return await withAgent({ env: sandbox.env }, async ({ cuda, nvml }) => {
      const { uuid, ...device } = await describeDevice(cuda);
      const [index, uuids, driver] = [await nvml.indexOf(uuid), await nvml.uuids(), await nvml.driverVersion()];
      const { total, free } = await nvml.memory(index, 1);
      return { ...device, totalBytes: total, freeBytes: free, index, uuids, driver };
    });
  } catch (cause) {
    const [what, fix] = sandbox.machine
      ? ['The simulator', 'Rebuild it with: npm run build']
      : ['An NVIDIA GPU', 'Run this where there is one, or add --simulate.'];
    throw new VgpuError('NO_DRIVER', `${what} can't be used (${(cause as Error).message}). ${fix}`, { cause });
  }
}

/** Without persistence mode the driver shuts a card down when its last user leaves, and takes seconds to wake it. */
export function keepCardAwake(sandbox: Sandbox): void {
  const { nvml } = sandbox.judge();
  nvml.device().catch((): void => {});
}

/** A new group under `library`. There is none if that is null, which stands for no shim. */
export async function newGroup(
  sandbox: Sandbox,
  library: ShimLibrary | null,
  limits: Limits,
): Promise<ShimGroup | undefined> {
  if (!library) return undefined;
  if (library.kind === 'nvshare') return nvshareGroup(sandbox, library);
  const folder = mkdtempSync(join(sandbox.folder, 'group-'));
  const namesCards: boolean = library.kind === 'vgpu-manager' || limits.nesting === 'reserve';
  const group = shimGroup(library, {
    folder,
    uuids: namesCards ? (await readCardFacts(sandbox)).uuids : [],
    ...limits,
  });
  if (library.kind !== 'vgpu-manager') return group;
  // In a cluster its settings file is there beforehand. Processes that race to write it can deadlock.
  await sandbox.start([workloadPath('bench'), 'first'], { group }).finish();
  return group;
}

/**
 * A launch that is to run into its limit, released with the sandbox. It gets a group of its own, so as not to starve
 * the one that the caller's variables name. Inside a limited container it stays in that group, as any command does.
 */
export function launchApart(sandbox: Sandbox, memory: number): Launch {
  const { target } = sandbox;
  const unwanted = resolveTarget(target).preloaded ? [] : [/^(VGPU_(GROUP|LEDGER)$|CUDA_DEVICE_\w+_LIMIT)/];
  const launch = prepareLaunch({ ...target, env: cleanEnvironment(target.env, ...unwanted), memory, measure: true });
  sandbox.onClose(launch.release);
  return launch;
}
