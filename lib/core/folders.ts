import { accessSync, chmodSync, constants, existsSync, mkdirSync, readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { VgpuError } from './errors';

/**
 * Makes a folder and its missing parents, each with `mode` whatever the umask. Node's own recursive `mkdir` never ends
 * where a file system refuses with ENOENT, as /proc does.
 */
export function makeFolders(path: string, mode?: number): void {
  if (existsSync(path)) return;
  makeFolders(dirname(path), mode);
  try {
    mkdirSync(path, { mode });
    if (mode !== undefined) chmodSync(path, mode);
  } catch (error) {
    if (!existsSync(path)) throw error; // otherwise another process came first
  }
}

/** Makes the folder of an `--out` option, and checks it before any work is done. */
export function prepareOutFolder(path: string): void {
  try {
    makeFolders(path);
    readdirSync(path);
    accessSync(path, constants.W_OK | constants.X_OK);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new VgpuError('USAGE', `${path} is not a folder that can be written (${code}). Give another to --out.`);
  }
}
