// npm moves a package away while it upgrades or removes it, and the loader skips a preload that it can't find. So jobs
// get a copy of the shim that lies outside the package.
import {
  accessSync,
  chmodSync,
  constants,
  existsSync,
  lstatSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  utimesSync,
} from 'node:fs';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { trySystem } from '../../core/errors';
import { installFile } from '../../core/files';
import { makeFolders } from '../../core/folders';
import { nativeRoot, shimPath } from '../../core/paths';
import { readProcessFile } from '../../core/processes';
import { filesIn } from '../groups/files';

/** A copy's folder: the library's size, and a count that tells libraries of one size apart. Or a draft of one. */
const COPY_FOLDER = /^\d+-\d+(-draft-\w+)?$/;

/** A home may be shared with machines whose processes can't be seen from here. */
const UNUSED_MS: number = 30 * 24 * 3600 * 1000;

const MAPS_BYTES: number = 1 << 24;

const OTHERS_WRITE = 0o022;
const STICKY = 0o1000;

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

/** Whether no other user can put anything else at this real path. In a sticky folder, only its owner could. */
function isGuarded(path: string, stickyWillDo = false): boolean {
  const { uid, mode } = lstatSync(path);
  const isClosed: boolean = !(mode & OTHERS_WRITE) || (stickyWillDo && !!(mode & STICKY));
  return isClosed && [0, process.geteuid?.()].includes(uid) && (path === '/' || isGuarded(dirname(path), true));
}

/** The real path of a folder that is safe from other users, which is made only inside such a one. */
function guardedFolder(path: string): string | undefined {
  if (!existsSync(path) && guardedFolder(dirname(path))) makeFolders(path, 0o755);
  const real: string = realpathSync(path);
  return isGuarded(real, true) ? real : undefined;
}

/**
 * A folder's rename fails if another process came first. A file's would replace the copy, and over NFS that crashes
 * the jobs of other machines that have just loaded it.
 */
function addCopy(copy: string, code: Buffer): void {
  const draft: string = mkdtempSync(`${dirname(copy)}-draft-`);
  try {
    const file: string = join(draft, basename(copy));
    installFile(file, code, 0o755);
    chmodSync(draft, 0o755);
    if (!isGuarded(file)) throw new Error('the file system keeps no owners or modes');
    trySystem(() => renameSync(draft, dirname(copy)));
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

function keep(wanted: string): string | undefined {
  const folder: string | undefined = guardedFolder(wanted);
  if (folder === undefined || /[\s:]/.test(folder)) return undefined;
  const code: Buffer = readFileSync(shimPath);
  for (let count = 0; ; count++) {
    const copy: string = join(folder, `${code.length}-${count}`, basename(shimPath));
    const isNew: boolean = !existsSync(copy);
    if (isNew) addCopy(copy, code);
    if (!isGuarded(dirname(copy)) || !isGuarded(copy) || !readFileSync(copy).equals(code)) continue;
    trySystem(() => utimesSync(dirname(copy), new Date(), new Date()));
    if (isNew) trySystem(() => removeUnused(folder));
    accessSync(copy, constants.X_OK); // fails on a noexec mount, as the loader would
    return copy;
  }
}

/** Undefined where none is needed, as in a checkout, or none can be made, loaded, or kept from other users. */
export function keptCopy(env: NodeJS.ProcessEnv): string | undefined {
  const folder: string = copiesFolder(env);
  // A copy would not find a vgpu.conf that lies beside the library.
  if (!nativeRoot.includes('/node_modules/') || existsSync(join(nativeRoot, 'vgpu.conf'))) return undefined;
  return isAbsolute(folder) ? trySystem(() => keep(folder)) : undefined;
}
