// npm moves a package away while it upgrades or removes it, and the loader skips a preload that it can't find. So jobs
// get a copy of the shim that lies outside the package.
import { accessSync, constants, existsSync, lstatSync, readFileSync, rmSync, utimesSync } from 'node:fs';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { trySystem } from '../../core/errors';
import { installFile } from '../../core/files';
import { nativeRoot, shimPath } from '../../core/paths';
import { readProcessFile } from '../../core/processes';
import { filesIn } from '../groups/files';

/** A copy's folder: the library's size, and a count that tells libraries of one size apart. */
const COPY_FOLDER = /^\d+-\d+$/;

/** A home may be shared with machines whose processes can't be seen from here. */
const UNUSED_MS: number = 30 * 24 * 3600 * 1000;

const MAPS_BYTES: number = 1 << 24;

/** Root's job may change its user, who must still be able to read the copy. */
function copiesFolder({ VGPU_HOME, HOME }: NodeJS.ProcessEnv): string {
  if (VGPU_HOME) return join(VGPU_HOME, 'libraries');
  return process.geteuid?.() === 0 ? '/var/cache/vgpu' : join(HOME ?? '', '.cache', 'vgpu');
}

function removeUnused(folder: string): void {
  const isOld = (name: string): boolean => Date.now() - lstatSync(join(folder, name)).mtimeMs > UNUSED_MS;
  let unused: string[] = filesIn(folder).filter((name) => COPY_FOLDER.test(name) && isOld(name));
  for (const pid of filesIn('/proc').map(Number).filter(Boolean)) {
    if (unused.length === 0) return;
    const maps: string = readProcessFile(pid, 'maps', MAPS_BYTES);
    unused = unused.filter((name) => !maps.includes(`/${name}/${basename(shimPath)}`));
  }
  for (const name of unused) rmSync(join(folder, name), { recursive: true, force: true });
}

function keep(folder: string): string {
  const code: Buffer = readFileSync(shimPath);
  for (let count = 0; ; count++) {
    const copy: string = join(folder, `${code.length}-${count}`, basename(shimPath));
    const isNew: boolean = !existsSync(copy);
    if (isNew) installFile(copy, code, 0o755);
    else if (lstatSync(copy).uid !== process.geteuid?.() || !readFileSync(copy).equals(code)) continue;
    utimesSync(dirname(copy), new Date(), new Date());
    if (isNew) removeUnused(folder);
    accessSync(copy, constants.X_OK); // fails on a noexec mount, as the loader would
    return copy;
  }
}

/** Undefined where none is needed, as in a checkout, or none can be made or loaded. */
export function keptCopy(env: NodeJS.ProcessEnv): string | undefined {
  const folder: string = copiesFolder(env);
  // A copy would not find a vgpu.conf that lies beside the library.
  if (!nativeRoot.includes('/node_modules/') || existsSync(join(nativeRoot, 'vgpu.conf'))) return undefined;
  return isAbsolute(folder) && !/[\s:]/.test(folder) ? trySystem(() => keep(folder)) : undefined;
}
