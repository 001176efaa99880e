import { existsSync, readdirSync } from 'node:fs';
import type { GroupFiles } from '../../core/addon';
import type { Group } from './types';

/** A group, with what the addon needs to act on it. */
export interface Located {
  group: Group;
  files: GroupFiles;
}

/** None where the folder is absent or closed to this user. */
export function filesIn(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch {
    return [];
  }
}

/** A group without a name has no folder to make and no file to save to. */
export function filesByPath(ledger: string): GroupFiles {
  return { kind: 'path', name: null, ledger, savedConf: null, installedConf: null };
}

/** Whether the group has a ledger or saved limits. */
export function groupExists({ ledger, savedConf }: GroupFiles): boolean {
  return existsSync(ledger) || (savedConf !== null && existsSync(savedConf));
}
