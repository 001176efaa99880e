import { existsSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { addon } from '../core/addon';
import { VgpuError } from '../core/errors';
import { installFile } from '../core/files';
import { nativeRoot, requireBuilt, shimPath } from '../core/paths';
import type { LimitEntry, LimitOptions } from './limits/types';
import { isSet, parseLimits, readLimitsFile, toVariables } from './limits/values';

const MANIFEST = 'vulkan/implicit_layer.d/vgpu.json';

export interface Installation {
  /** The paths of the three files. */
  library: string;
  manifest: string;
  conf: string;
  /** What vgpu.conf now says: the general limits, then those for single cards. */
  limits: LimitEntry[];
  /** What the library runs on, as `process.arch` names it. */
  arch: string;
  /** The oldest glibc that can load it. */
  glibc: string;
}

const NEW_CONF = `# The GPU limits of all that loads the libvgpu.so beside this file, as KEY=VALUE. The environment cannot raise them.
# CUDA_DEVICE_MEMORY_LIMIT is the memory on each card (8GiB, 50%), CUDA_DEVICE_SM_LIMIT the percentage of its time.
`;

/**
 * A .conf file's text with these limits set, and all else kept. Of two lines with one key the later counts, so new
 * lines go at the end; the plain ones that they replace are dropped.
 */
function withLimits(text: string, limits: LimitEntry): string {
  let result: string = text;
  for (const [key, value] of Object.entries(toVariables([limits]))) {
    result = result.replace(new RegExp(`^${key}=[^\\s#]*(\\r?\\n|$(?![^]))`, 'gm'), '');
    result += `${/[^\n]$/.test(result) ? '\n' : ''}${key}=${value}\n`;
  }
  return result;
}

function glibcNeeded(library: Buffer): string {
  const versions = library.toString('latin1').matchAll(/\0GLIBC_2\.(\d+)/g);
  return `2.${Math.max(17, ...Array.from(versions, (match): number => Number(match[1])))}`;
}

/**
 * Fills a folder that can be moved and needs no Node: libvgpu.so, its Vulkan layer's manifest, and vgpu.conf. A
 * vgpu.conf that is there already keeps all but the limits given here. Running processes keep their library.
 */
export function install(folder: string, limits: LimitOptions = {}): Installation {
  if (folder.trim() === '') throw new VgpuError('USAGE', 'name the folder to install into, such as /opt/vgpu');
  const library: string = resolve(folder, 'libvgpu.so');
  const manifest: string = resolve(folder, MANIFEST);
  const conf: string = resolve(folder, 'vgpu.conf');

  // Bad input is refused before anything is written.
  const wanted: LimitEntry = parseLimits(limits);
  readLimitsFile(conf);
  addon().findPath({}, [dirname(conf)]); // checks a line that picks the group
  const code: Buffer = readFileSync(requireBuilt(shimPath));
  const layer: Buffer = readFileSync(join(nativeRoot, MANIFEST));

  try {
    const present: string | undefined = existsSync(conf) ? readFileSync(conf, 'latin1') : undefined; // keeps any byte
    if (present === undefined || isSet(wanted)) {
      installFile(conf, Buffer.from(withLimits(present ?? NEW_CONF, wanted), 'latin1'), 0o644);
    }
    installFile(manifest, layer, 0o644);
    installFile(library, code, 0o755); // last, so that it is never there without its limits
  } catch (cause) {
    const advice = 'name a folder that you can write to, and that has room';
    throw new VgpuError('FAILED', `cannot install into ${folder} (${(cause as Error).message}); ${advice}`, { cause });
  }
  const set: LimitEntry[] = readLimitsFile(conf).filter(isSet);
  return { library, manifest, conf, limits: set, arch: process.arch, glibc: glibcNeeded(code) };
}
