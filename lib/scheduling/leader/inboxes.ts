// The leader's side of the named pipes in the machine's folder: see cuda-shim/launcher/queue/inbox.h.
// Anyone can put anything in the folder, and any owner can end, so every call on another's file may fail.
import {
  closeSync,
  constants,
  fstatSync,
  futimesSync,
  lstatSync,
  openSync,
  readSync,
  unlinkSync,
  writeSync,
} from 'node:fs';
import { basename, dirname } from 'node:path';
import { addon } from '../../core/addon';
import { trySystem } from '../../core/errors';

export const BEAT_MS = 500;
const STALE_MS = 1500;
const MOST_ENTRIES: number = 1 << 17;
const INBOX_NAME = /^([0-9a-f]{16})\.([0-9a-f]{16})\.(inbox|leader)$/;

/** Undefined if nobody reads it, and it is then removed; or if it is no pipe. */
function openInbox(path: string): number | undefined {
  const { O_WRONLY, O_NONBLOCK, O_NOFOLLOW, O_NOCTTY } = constants;
  try {
    const fd: number = openSync(path, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    if (fstatSync(fd).isFIFO()) return fd;
    closeSync(fd);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENXIO') trySystem(() => unlinkSync(path));
  }
  return undefined;
}

function withInbox<Result>(path: string | undefined, use: (fd: number) => Result): Result | undefined {
  const fd: number | undefined = path === undefined ? undefined : openInbox(path);
  if (fd === undefined) return undefined;
  const result: Result | undefined = trySystem(() => use(fd));
  closeSync(fd);
  return result;
}

export class Inboxes {
  readonly folder: string;
  private readonly name: string;
  private readonly view: string | undefined;
  private readonly drained: Buffer = Buffer.alloc(65_536);
  /** By each launcher's id. */
  private paths = new Map<string, string>();
  private earlierLeaders: string[] = [];
  private watched: number[] = [];

  /** `fd` reads this leader's own, which is at `path`. */
  constructor(
    private readonly fd: number,
    private readonly path: string,
  ) {
    this.folder = dirname(path);
    this.name = basename(path);
    this.view = INBOX_NAME.exec(this.name)?.[2];
  }

  /** Shows that this leader works. False once nobody can find it. */
  beat(): boolean {
    trySystem(() => futimesSync(this.fd, new Date(), new Date()));
    return this.isInPlace();
  }

  private isInPlace(): boolean {
    return trySystem(() => lstatSync(this.path).ino) === fstatSync(this.fd).ino;
  }

  /** Finds those of these launchers, and removes any that a killed one has left. */
  list(launchers: ReadonlySet<string>): void {
    this.paths = new Map();
    this.earlierLeaders = [];
    for (const name of addon().listFolder(this.folder, MOST_ENTRIES)) {
      const [, id, view, kind] = (!name.endsWith('.notice') && INBOX_NAME.exec(name)) || [];
      if (id === undefined) continue;
      const path = `${this.folder}/${name}`;
      if (kind === 'leader') {
        if (view === this.view && name < this.name) this.earlierLeaders.push(path);
      } else if (!launchers.has(id)) withInbox(path, () => undefined);
      else if (view === this.view || !this.paths.has(id)) this.paths.set(id, path);
    }
  }

  /** Whether this launcher sees the cards that we see. Any other has a leader of its own. */
  isServed(id: string): boolean {
    return this.paths.get(id)?.endsWith(`.${this.view}.inbox`) ?? false;
  }

  has(id: string): boolean {
    return this.paths.has(id);
  }

  /** Whether an earlier leader works, or nobody can find this one. */
  isSuperseded(): boolean {
    const works = (fd: number): boolean => Math.abs(Date.now() - fstatSync(fd).atimeMs) < STALE_MS;
    return !this.isInPlace() || this.earlierLeaders.some((path) => withInbox(path, works));
  }

  /** False if it can't be delivered. */
  send(id: string, line: string): boolean {
    return withInbox(this.paths.get(id), (fd) => writeSync(fd, `${line}\n`) > 0) ?? false;
  }

  hasRead(id: string): boolean {
    return withInbox(this.paths.get(id), addon().unreadBytes) === 0;
  }

  /** From now on the end of any of these launchers ends a `sleep`. */
  watch(ids: readonly string[]): void {
    const earlier: number[] = this.watched;
    this.watched = ids.flatMap((id) => (this.paths.has(id) ? (openInbox(this.paths.get(id) as string) ?? []) : []));
    for (const fd of earlier) closeSync(fd);
  }

  /** True if it ended early, since a notice has changed. It blocks the process. */
  sleep(ms: number): boolean {
    if (!addon().waitForPipes(this.fd, this.watched, ms)) return false;
    trySystem(() => readSync(this.fd, this.drained));
    return true;
  }

  close(): void {
    trySystem(() => unlinkSync(this.path));
  }
}
