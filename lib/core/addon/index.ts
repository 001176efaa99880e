import bindings from 'bindings';
import { VgpuError, type VgpuErrorCode } from '../errors';
import { BUILD_FIX, packageRoot } from '../paths';
import type { Addon } from './types';

export type * from './types';

const CODES: readonly unknown[] = ['USAGE', 'SETTINGS', 'LEDGER', 'FAILED'] satisfies VgpuErrorCode[];

type Export = (...args: unknown[]) => unknown;

function load(): Record<string, Export> {
  const options = {
    bindings: 'vgpu',
    module_root: packageRoot,
    // prebuildify names its file after the package.
    try: [
      ['module_root', 'build', 'Release', 'bindings'],
      ['module_root', 'prebuilds', `linux-${process.arch}`, 'vgpu-ctl.node'],
    ],
  };
  try {
    return bindings(options);
  } catch (cause) {
    const reason: string = (cause as Error).message.replace(/\s*\n\s*/g, ' ');
    throw new VgpuError('FAILED', `cannot load the native addon (${reason}). ${BUILD_FIX}`, { cause });
  }
}

function withVgpuErrors(native: Export): Export {
  return (...args) => {
    try {
      return native(...args);
    } catch (error) {
      const { code, message } = error as VgpuError;
      throw CODES.includes(code) ? new VgpuError(code, message) : error;
    }
  };
}

let loaded: Addon | undefined;

/** The native addon, loaded on first use. Its functions throw VgpuErrors. */
export function addon(): Addon {
  if (!loaded) {
    const { NvmlSession, ...functions } = load();
    const wrapped = Object.entries(functions).map(([name, native]) => [name, withVgpuErrors(native)]);
    loaded = { NvmlSession, ...Object.fromEntries(wrapped) } as Addon;
  }
  return loaded;
}
