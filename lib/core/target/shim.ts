import { existsSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { tryCall } from '../errors';
import { identifyShim, type ShimLibrary } from './identify';

const SYSTEM_PRELOADS = '/etc/ld.so.preload';

/** The loader searches for a name without a slash. If it found this one for us, it will for a child. */
function locate(entry: string): string {
  if (entry.includes('/')) return entry;
  const mapped: string[] = readFileSync('/proc/self/maps', 'utf8').match(/\/.*$/gm) ?? [];
  return mapped.find((path) => basename(path) === entry) ?? entry;
}

/** The entries of LD_PRELOAD and /etc/ld.so.preload. */
export function preloadEntries(env: NodeJS.ProcessEnv): string[] {
  const system: string = existsSync(SYSTEM_PRELOADS) ? readFileSync(SYSTEM_PRELOADS, 'utf8').replace(/#.*/g, '') : '';
  return `${env.LD_PRELOAD ?? ''} ${system}`.match(/[^\s:]+/g) ?? [];
}

/** The GPU shims, ours or another's, that a process started with this environment would load. */
export function preloadedShims(env: NodeJS.ProcessEnv): ShimLibrary[] {
  return preloadEntries(env)
    .filter((entry) => basename(entry).includes('vgpu'))
    .flatMap((entry) => tryCall(() => identifyShim(locate(entry))) ?? []); // the loader too skips one that it can't read
}
