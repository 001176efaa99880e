// Where the limits that set-limit gives are kept: in a group's ledger and saved files, or for a user in root's file.
import { closeSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { addon, type GroupFiles } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { makeFolders } from '../../core/folders';
import type { Located } from '../groups/files';
import type { LimitEntry } from './types';

export interface Store {
  /** Keeps other changes out until the descriptor is closed. */
  lock(): number;
  read(): LimitEntry[];
  write(limits: LimitEntry[]): void;
  /** The files that may keep the limits across reboots. */
  files: (string | null)[];
}

const PATIENCE_SECONDS = 20;

function lockUsers(folder: string): number {
  let descriptor: number;
  try {
    makeFolders(folder, 0o755);
    descriptor = openSync(`${folder}/.lock`, 'a', 0o600);
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    throw new VgpuError('LEDGER', `cannot write in ${folder} (${code}); make it writable for root`, { cause });
  }
  if (addon().lockFile(descriptor, 1000 * PATIENCE_SECONDS)) return descriptor;
  closeSync(descriptor);
  const cause: string = `another command has been changing users' limits for ${PATIENCE_SECONDS} s`;
  throw new VgpuError('LEDGER', `${cause}; end or resume it, and try again`);
}

function userStore(conf: string): Store {
  return {
    lock: () => lockUsers(dirname(conf)),
    read: () => addon().fileLimits(conf),
    write: (limits) => addon().saveLimits(conf, limits),
    files: [conf],
  };
}

function groupStore(files: GroupFiles): Store {
  return {
    lock: () => addon().lockLimits(files),
    read: () => addon().getLimits(files),
    write: (limits) => addon().setLimits(files, limits),
    files: files.savedConfs,
  };
}

/** Fails unless this user may change the group. `top` is the outermost group of the caller's own path. */
export function storeOf({ group, files }: Located, top: GroupFiles): Store {
  if (!(group.kind === 'user' ? top : files).isLocked)
    return group.kind === 'user' ? userStore(files.installedConf as string) : groupStore(files);
  const isShared: boolean = ['user', 'all-users', 'path'].includes(group.kind) || files.installedConf !== null;
  throw new VgpuError(
    'USAGE',
    isShared
      ? `only root, or the owner of vgpu.conf, may change group ${group.name}; use sudo, or limit a group of your own`
      : `group ${group.name} is that of the user who started this job; change it as that user`,
  );
}
