import bindings from 'bindings';
import { VgpuError, type VgpuErrorCode } from '../errors';
import { packageRoot } from '../paths';

const CODES: ReadonlySet<unknown> = new Set<VgpuErrorCode>([
  'USAGE',
  'NO_DRIVER',
  'NO_DEVICE',
  'SETTINGS',
  'LEDGER',
  'NVML',
  'FAILED',
]);

let addon: unknown;

/** The addon, loaded on first use. `Exports` declares the part of it that the caller uses. */
export function loadAddon<Exports>(): Exports {
  const prebuilds: string[] = ['module_root', 'prebuilds', `linux-${process.arch}`];
  const options = {
    bindings: 'vgpu',
    module_root: packageRoot,
    // prebuildify names its file after the package.
    try: [
      ['module_root', 'build', 'Release', 'bindings'],
      [...prebuilds, 'vgpu-ctl.node'],
    ],
  };
  try {
    addon ??= bindings(options);
  } catch (cause) {
    const reason: string = (cause as Error).message.replace(/\s*\n\s*/g, ' ');
    throw new VgpuError(
      'FAILED',
      `cannot load the native addon (${reason}). Build it: 'npm rebuild vgpu-ctl', or 'npm run build' in a checkout.`,
      { cause },
    );
  }
  return addon as Exports;
}

/** Calls into the addon, and turns its coded errors into VgpuErrors. */
export function callAddon<Exports, Result>(call: (addon: Exports) => Result): Result {
  try {
    return call(loadAddon<Exports>());
  } catch (error) {
    const { code, message } = error as { code?: unknown; message: string };
    throw error instanceof VgpuError || !CODES.has(code) ? error : new VgpuError(code as VgpuErrorCode, message);
  }
}
