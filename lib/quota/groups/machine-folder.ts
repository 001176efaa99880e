import { addon } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { absolutePaths } from '../../core/paths';
import type { Target } from '../../core/target';
import type { MachineFolder } from './types';

/** For a sentence about a group that can't use the machine's folder. */
export const MISSED_WITHOUT_FOLDER: string =
  "its own limits hold, but it can't reserve or wait for room, and it may take room that others have reserved";

export const MACHINE_FOLDER_FIX = 'Make that folder writable by all users, or set VGPU_MACHINE_DIR to one that is.';

/** Tries to use the folder, as a process started here would. */
export function checkMachineFolder({ env }: Pick<Target, 'env'>): MachineFolder {
  let path: string | null = null;
  try {
    path = addon().machineFolder({ ...env, ...absolutePaths(env) });
    addon().tryMachineFolder(path);
    return { path, error: null };
  } catch (error) {
    if (!(error instanceof VgpuError)) throw error;
    return { path, error: error.message };
  }
}
