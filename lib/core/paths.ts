import { existsSync } from 'node:fs';
import { join } from 'node:path';

export const packageRoot: string = join(__dirname, '..', '..');

const built: string = join(packageRoot, 'cuda-shim', 'build', 'out');

/** Where the native files are: this checkout's own build, else the prebuild for this machine. */
export const nativeRoot: string = existsSync(built) ? built : join(packageRoot, 'prebuilds', `linux-${process.arch}`);

export const shimPath: string = join(nativeRoot, 'libvgpu.so');

/** Holds the stand-in libcuda.so.1 and libnvidia-ml.so.1. */
export const simulatorDir: string = join(nativeRoot, 'simulator');

export function workloadPath(name: string): string {
  return join(nativeRoot, 'repros', name);
}
