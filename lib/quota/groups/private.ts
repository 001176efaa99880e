// The files of one `run`. Their names say which process owns them, so whoever comes later can tell when it has ended.
import { existsSync, lstatSync, readFileSync, rmSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { addon } from '../../core/addon';
import { tryCall } from '../../core/errors';
import { filesIn } from './files';

export const PRIVATE_NAME = /^private-\d+(-\d+)?$/;

const OWNED_FILE = /^(private-(\d+)(?:-\d+)?)@(\d+)-(\d+)\.(ledger|tally)$/;

/** An owner in another PID namespace can't be seen, so its files go only after this long unused. */
const UNSEEN_OWNER_MS: number = 7 * 24 * 3600 * 1000;

function pidNamespace(): number {
  return statSync('/proc/self/ns/pid', { throwIfNoEntry: false })?.ino ?? 0;
}

/** Tells a process from a later one with its PID. Undefined once it has ended. */
function startTime(pid: number): string | undefined {
  try {
    const stat: string = readFileSync(`/proc/${pid}/stat`, 'latin1');
    const fields: string[] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    const [state, threads, started] = [fields[0], fields[17], fields[19]];
    return state === 'Z' && threads === '1' ? undefined : started;
  } catch {
    return undefined;
  }
}

/** The name of the private group that has this ledger, if it is one. */
export function privateName(ledger: string): string | undefined {
  return ledger.endsWith('.ledger') ? OWNED_FILE.exec(basename(ledger))?.[1] : undefined;
}

let made = 0;

/** A path, less its extension, for new files that last as long as this process. */
export function ownedStem(folder: string, pid: number): string {
  for (;;) {
    const stem: string = join(
      folder,
      `private-${pid}${made++ ? `-${made}` : ''}@${pidNamespace()}-${startTime(pid) ?? 0}`,
    );
    if (!existsSync(`${stem}.ledger`) && !existsSync(`${stem}.tally`)) return stem;
  }
}

export function removeIfIdle(ledger: string): void {
  // A ledger that can't be read may be another release's, and in use.
  if (tryCall(() => addon().readLedger(ledger, []))?.processes.length !== 0) return;
  try {
    rmSync(ledger);
  } catch {
    // Another command has swept it, or this one sees the folder read-only.
  }
}

/** Removes the files of runs whose command and members have all ended. */
export function sweepPrivate(folder: string): void {
  for (const file of filesIn(folder)) {
    const [, , pid, namespace, started] = OWNED_FILE.exec(file) ?? [];
    if (!pid) continue;
    const path: string = join(folder, file);
    const ended: boolean =
      Number(namespace) === pidNamespace()
        ? startTime(Number(pid)) !== started
        : Date.now() - (lstatSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) > UNSEEN_OWNER_MS;
    if (ended) removeIfIdle(path);
  }
}
