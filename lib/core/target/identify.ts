import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { VgpuError } from '../errors';

/** `hami-core` also stands for any library that takes HAMi-core's variables. */
export type ShimKind = 'vgpu-ctl' | 'hami-core' | 'vgpu-manager' | 'nvshare';

export interface ShimLibrary {
  /** Absolute. */
  path: string;
  kind: ShimKind;
}

const ELF_MAGIC: Buffer = Buffer.from('\x7fELF', 'latin1');

/** Each kind by a variable that it reads. Ours reads HAMi-core's too, so the order matters. */
const MARKS: [ShimKind, string][] = [
  ['vgpu-ctl', 'VGPU_LEDGER'],
  ['vgpu-manager', 'MANAGER_COMPATIBILITY_MODE'],
  ['nvshare', 'NVSHARE_ENABLE_SINGLE_OVERSUB'],
];

/** Tells which shim a file is, without loading it. */
export function identifyShim(file: string): ShimLibrary {
  const path = resolve(file);
  const refuse = (why: string): VgpuError =>
    new VgpuError('USAGE', `${path} ${why}. Give the path of a shim's library, such as HAMi-core's libvgpu.so.`);
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    throw refuse(`can't be read (${(error as NodeJS.ErrnoException).code})`);
  }
  if (!bytes.subarray(0, ELF_MAGIC.length).equals(ELF_MAGIC)) throw refuse('is not a shared library');
  if (/[\s:]/.test(path)) {
    throw new VgpuError(
      'USAGE',
      `LD_PRELOAD can't name ${path}: it has a space or a colon. Copy it to a plainer path.`,
    );
  }
  return { path, kind: MARKS.find(([, mark]) => bytes.includes(mark))?.[0] ?? 'hami-core' };
}
