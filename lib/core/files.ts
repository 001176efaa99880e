// Writing a file so that it appears whole.
import { chmodSync, chownSync, existsSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { trySystem } from './errors';
import { makeFolders } from './folders';

export interface Replacement {
  /** Set whatever the umask. */
  mode?: number;
  /** Only root may give a file away, so for anyone else these do nothing. */
  uid?: number;
  gid?: number;
  /** It is on the disk before it gets its name. */
  flush?: boolean;
}

/** By a rename, so that whoever has the old file open or mapped keeps that. */
export function replaceFile(path: string, content: string | Buffer, { mode, uid, gid, flush }: Replacement = {}): void {
  const draft: string = join(dirname(path), `.vgpu-draft-${process.pid}-${Math.random().toString(36).slice(2)}`);
  try {
    writeFileSync(draft, content, { flag: 'wx', mode, flush });
    if (mode !== undefined) chmodSync(draft, mode);
    if (uid !== undefined && gid !== undefined) trySystem(() => chownSync(draft, uid, gid));
    renameSync(draft, path);
  } finally {
    if (existsSync(draft)) rmSync(draft);
  }
}

/** For a library and its files. One that is cut short crashes what loads it, and one that a user can't read is skipped. */
export function installFile(path: string, content: Buffer, mode: number): void {
  makeFolders(dirname(path), 0o755);
  replaceFile(path, content, { mode, flush: true });
}
