import { basename, join } from 'node:path';
import { tryCall } from '../../core/errors';
import { namespaceOf, readProcessFile } from '../../core/processes';
import { makeUserFolder } from '../../core/target';
import { ownedPath } from '../groups/sweep';

/** Root's job may change its user, and can then reach only the folder of links: see settings/folders.h. */
function reachableFolder(userFolder: string, origin = ''): string {
  const key: string = origin.split(':')[5] ?? '-';
  return key === '-' || basename(userFolder) === key ? userFolder : join(`${userFolder}.links`, key);
}

/** A path for the command that has this environment and PID. Null if the user can have no folder. */
export function findRefusalFile(env: NodeJS.ProcessEnv, pid: number): string | null {
  const userFolder: string | undefined = tryCall(() => makeUserFolder(env));
  if (userFolder === undefined) return null;
  return ownedPath(reachableFolder(userFolder, env.VGPU_ORIGIN), 'report', pid, 'refusal');
}

/** The inode of the machine's own PID namespace. */
const FIRST_PID_NAMESPACE = 0xeffffffc;

/** An init that reaps may have a few for a moment. */
const MOST_ZOMBIES = 4;

/** Whether watchers that have ended are piling up, in a container whose PID 1 is a program such as `sleep`. */
export function watchersGoUnreaped(): boolean {
  if (namespaceOf('self', 'pid') === FIRST_PID_NAMESPACE) return false;
  const orphans: string[] = readProcessFile(1, 'task/1/children', Infinity).match(/\d+/g) ?? [];
  const zombies: string[] = orphans.filter((pid) =>
    readProcessFile(Number(pid), 'stat', 64).includes('(vgpu-watcher) Z'),
  );
  return zombies.length >= MOST_ZOMBIES;
}
