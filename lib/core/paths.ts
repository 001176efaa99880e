import { existsSync } from 'node:fs';
import { isAbsolute, join, resolve } from 'node:path';
import { VgpuError } from './errors';

export const packageRoot: string = join(__dirname, '..', '..');

export const cliPath: string = join(packageRoot, 'bin', 'vgpu-ctl');

const built: string = join(packageRoot, 'cuda-shim', 'build', 'out');

export const BUILD_FIX = "Build it: 'npm rebuild vgpu-ctl', or 'npm run build' in a checkout.";

/** Where the native files are: this checkout's own build, else the prebuild for this machine. */
export const nativeRoot: string = existsSync(built) ? built : join(packageRoot, 'prebuilds', `linux-${process.arch}`);

export const shimPath: string = join(nativeRoot, 'libvgpu.so');

/** Holds the stand-in libcuda.so.1 and libnvidia-ml.so.1. */
export const simulatorDir: string = join(nativeRoot, 'simulator');

export function workloadPath(name: string): string {
  return join(nativeRoot, 'repros', name);
}

export function requireBuilt(path: string): string {
  if (existsSync(path)) return path;
  throw new VgpuError('FAILED', `${path} is missing. ${BUILD_FIX}`);
}

const PATH_VARIABLES: readonly string[] = ['VGPU_HOME', 'VGPU_LEDGER', 'CUDA_DEVICE_MEMORY_SHARED_CACHE'];

/** The variables that hold relative paths, made absolute: the shim takes no other. */
export function absolutePaths(env: NodeJS.ProcessEnv): Record<string, string> {
  const relative = PATH_VARIABLES.flatMap((name) => {
    const path: string | undefined = env[name];
    return path && !isAbsolute(path) ? [[name, resolve(path)]] : [];
  });
  return Object.fromEntries(relative);
}
