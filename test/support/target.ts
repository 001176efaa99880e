// What the scenarios run on. docs/testing.md explains the variables.
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { nativeRoot } from '../../lib/core/paths';
import { cleanEnvironment, MiB } from '../../lib/harness';
import { readProfile } from '../../lib/harness/simulator';

export { GiB, KiB, MiB } from '../../lib/harness';

export const onGpu = process.env.VGPU_TEST_TARGET === 'gpu';

export const native = resolve(process.env.VGPU_TEST_NATIVE || nativeRoot);
export const shim = join(native, 'libvgpu.so');
export const agentPath = join(native, 'repros', 'agent');
export const agentPrefix = process.env.VGPU_TEST_PREFIX?.match(/\S+/g) ?? [];

/** The simulator's profile, if the scenarios run under one. */
export const profile = !onGpu && process.env.VGPU_TEST_PROFILE ? readProfile(process.env.VGPU_TEST_PROFILE) : undefined;

/**
 * How far the driver's figure may be from an exact one. A real driver's own bookkeeping moves it a little, and where
 * NVML's lists have no figures, the shim's estimate of a context takes in some of that.
 */
export const slack = onGpu || ['none', 'zero'].includes(profile?.knobs.nvmlPids ?? '') ? 16 * MiB : 0;

/** What the driver rounds an allocation up to. */
export const page = profile?.knobs.pageBytes ?? 2 * MiB;

export const roundDown = (bytes: number, unit = page) => Math.floor(bytes / unit) * unit;
const roundUp = (bytes: number, unit = page) => Math.ceil(bytes / unit) * unit;

/** What a pool takes from the card to hold this much, and what graphs do. */
export const inPool = (bytes: number) => roundUp(bytes, profile?.knobs.poolStepBytes ?? 32 * MiB);
export const inGraphs = (bytes: number) => roundUp(bytes, profile?.knobs.graphStepBytes ?? 32 * MiB);

/** NVIDIA's own library and headers, where CI installs them. */
const vendor = join(process.env.VGPU_TOOLS || join(homedir(), '.cache', 'vgpu-ctl'), 'cuda');
export const realDriverDir = join(vendor, 'cuda-compat');
export const vendorHeaders = join(vendor, 'targets', process.arch === 'x64' ? 'x86_64-linux' : 'sbsa-linux', 'include');

/** This process's environment, less whatever would limit or preload a program. */
export function testEnvironment(): NodeJS.ProcessEnv {
  return cleanEnvironment(process.env, 'preloads', 'settings', /^(CUDA_(DEVICE|VISIBLE)_|LIBCUDA_LOG|VGPU_(?!SIM_))/);
}
