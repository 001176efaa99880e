import { readdirSync } from 'node:fs';
import type { GroupFields } from '../../core/addon';
import type { Group } from './types';

/** A group, with what the addon needs to act on it. */
export interface Located {
  group: Group;
  fields: GroupFields;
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
export function fieldsByPath(ledger: string): GroupFields {
  return ['0', '', ledger, '', ''];
}
