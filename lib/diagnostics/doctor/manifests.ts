// A Vulkan driver with two manifests is loaded twice, and lists each card twice. Isaac Sim may then crash.
import { closeSync, openSync, readSync } from 'node:fs';
import { basename } from 'node:path';
import { trySystem } from '../../core/errors';
import { shellQuote } from '../../core/text';
import { driverManifests } from '../../harness/vulkan';
import { type Finding, ok, warn } from './check';

const ELF_64: Buffer = Buffer.from('\x7fELF\x02', 'latin1');

function mayLoad(library: string): boolean {
  if (!library.includes('/')) return true;
  const start: Buffer = Buffer.alloc(ELF_64.length);
  const descriptor: number | undefined = trySystem(() => openSync(library, 'r'));
  if (descriptor === undefined) return false;
  trySystem(() => readSync(descriptor, start));
  closeSync(descriptor);
  return start.equals(ELF_64);
}

/** NVIDIA's driver can be entered through either of two libraries. */
const driverOf = (library: string): string =>
  basename(library)
    .replace(/^libEGL_nvidia/, 'libGLX_nvidia')
    .replace(/\.so\b.*/, '');

/** It reads the files, since the system's loader may hide a double that a program's own loader shows. */
export function checkManifests(env: NodeJS.ProcessEnv): Finding {
  const usable = driverManifests(env).filter(({ library }) => mayLoad(library));
  for (const { path, library } of usable) {
    const same: string[] = usable.flatMap((other) => (driverOf(other.library) === driverOf(library) ? other.path : []));
    if (same.length < 2) continue;
    return warn(
      `${same.join(' and ')} name the same Vulkan driver, so a program may see each card twice`,
      `Remove all but one, or set VK_DRIVER_FILES=${shellQuote(path)}.`,
    );
  }
  return ok('no Vulkan driver has two manifests');
}
