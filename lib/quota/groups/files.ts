import { existsSync, readdirSync } from 'node:fs';
import type { GroupFiles } from '../../core/addon';
import { trySystem } from '../../core/errors';
import type { Group, GroupKind } from './types';

/** A group, with what the addon needs to act on it. */
export interface Located {
  group: Group;
  files: GroupFiles;
  /** Only for another user's or a container's: what leads to the root folder of its processes. Empty for the caller's. */
  root?: string;
}

function kindOf({ kind }: GroupFiles): GroupKind {
  if (kind === 'run' || kind === 'report') return 'private';
  return kind === 'beside' ? 'pod' : kind;
}

export function located(files: GroupFiles): Located {
  const kind: GroupKind = kindOf(files);
  return { group: { name: files.name ?? (kind === 'pod' ? 'pod' : files.ledger), kind, ledger: files.ledger }, files };
}

/** None where the folder is absent or closed to this user. */
export function filesIn(folder: string): string[] {
  return trySystem(() => readdirSync(folder)) ?? [];
}

/** A group that is known only by its ledger has no folder to make and no file to save to. */
export function filesByPath(ledger: string): GroupFiles {
  const none = { name: null, savedConfs: [], installedConf: null, fallbackConf: null };
  return { kind: 'path', ledger, isLocked: false, ...none };
}

const CHILD_LEDGER = /\/(?:(private-\d+(?:-\d+)?)@\d+-\d+|(env@[0-9a-f]+))\.ledger$/;

/** The group of a run, or of limits in an environment, if this is the ledger of one. */
export function childAt(ledger: string): Located | undefined {
  const [, run, environment] = CHILD_LEDGER.exec(ledger) ?? [];
  if (!run && !environment) return undefined;
  const name: string = run ?? (environment as string);
  return { group: { name, kind: run ? 'private' : 'environment', ledger }, files: filesByPath(ledger) };
}

/** Whether the group has a ledger or saved limits. */
export function groupExists({ ledger, savedConfs }: GroupFiles): boolean {
  return existsSync(ledger) || savedConfs.some((conf) => conf !== null && existsSync(conf));
}
