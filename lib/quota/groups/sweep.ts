// Removing groups that have had their day. The names of a run's files say which process owns them, so whoever comes
// later can tell when it has ended.
import { existsSync, lstatSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { addon } from '../../core/addon';
import { trySystem } from '../../core/errors';
import { namespaceOf, statOf } from '../../core/processes';
import { filesIn } from './files';

const OWNED_FILE = /^(?:private|report)-(\d+)(?:-\d+)?@(\d+)-(\d+)\.(\w+)$/;

/** A named group's, a `default`'s, or that of limits in an environment. */
const UNOWNED_LEDGER = /^((?:env|default)@[0-9a-f]+|\w[\w.-]*)\.ledger$/;

/** An owner in another PID namespace can't be seen, so its files go only after this long unused. */
const UNSEEN_OWNER_MS: number = 7 * 24 * 3600 * 1000;

const pidNamespace = (): number => namespaceOf('self', 'pid') ?? 0;

/** Tells a process from a later one with its PID. Undefined once it has ended. */
function startTime(pid: number): string | undefined {
  const fields: string[] = statOf(pid);
  const [state, threads, started] = [fields[0], fields[17], fields[19]];
  return state === 'Z' && threads === '1' ? undefined : started;
}

let made = 0;

/** A path for a new file that lasts as long as a process. A run that is the command of another has its PID. */
export function ownedPath(folder: string, prefix: 'private' | 'report', pid: number, extension: string): string {
  for (;;) {
    const name: string = `${prefix}-${pid}${made++ ? `-${made}` : ''}@${pidNamespace()}-${startTime(pid) ?? 0}`;
    const path: string = join(folder, `${name}.${extension}`);
    if (!existsSync(path)) return path;
  }
}

function hasEnded(path: string, pid: number, namespace: number, started: string | undefined): boolean {
  if (namespace === pidNamespace()) return startTime(pid) !== started;
  return Date.now() - (lstatSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) > UNSEEN_OWNER_MS;
}

function linkFolders(folder: string): string[] {
  return filesIn(`${folder}.links`).map((key) => join(`${folder}.links`, key));
}

/** Also those that only have a link yet, which a job of root's made after a change of user: see settings/folders.h. */
function filesOf(folder: string): Set<string> {
  return new Set([folder, ...linkFolders(folder)].flatMap(filesIn));
}

export interface Sweep {
  /** Also idle groups that have a name and no limit. Whoever polls leaves those, so as to see their last figures. */
  named: boolean;
  /** A ledger that is about to be used. */
  spared?: string;
}

/** Removes the files of runs whose command and members have all ended, and of idle groups. */
export function sweep(folder: string, named: boolean, spared: ReadonlySet<string | undefined>): void {
  for (const file of filesOf(folder)) {
    const path: string = `${folder}/${file}`;
    if (spared.has(path) || file.endsWith('.ledger.record')) continue;
    const [, pid, namespace, started, extension] = OWNED_FILE.exec(file) ?? [];
    if (UNOWNED_LEDGER.test(file) && (named || file.includes('@')))
      addon().removeIfIdle(path, !file.startsWith('env@'));
    if (!pid || !hasEnded(path, Number(pid), Number(namespace), started)) continue;
    if (extension === 'ledger') addon().removeIfIdle(path, false);
    else for (const each of [folder, ...linkFolders(folder)]) trySystem(() => rmSync(join(each, file)));
  }
}
