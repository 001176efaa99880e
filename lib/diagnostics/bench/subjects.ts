import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { trySystem, VgpuError } from '../../core/errors';
import { shimPath } from '../../core/paths';
import { identifyShim, nvshareScheduler, type ShimLibrary } from '../../harness/peers';
import { OURS, PLAIN, SPOOLER } from './types';

export interface Subject {
  name: string;
  library: ShimLibrary | null;
  /** In place of a library: the path of task-spooler's command. */
  spooler?: string;
  sha256?: string;
}

/** HAMi-core's file has the same name as ours, so a peer is named by what is in it. */
function nameOf({ kind, path }: ShimLibrary, bytes: Buffer): string {
  if (kind !== 'hami-core') return kind;
  return bytes.includes('[HAMI-core') ? 'HAMi-core' : basename(path);
}

/** Takes an executable for task-spooler's if it reads that program's variables. Only the GPU fork knows of cards. */
function isSpooler(path: string): boolean {
  const bytes: Buffer | undefined = trySystem(() => readFileSync(path)); // if that fails, identifyShim says why
  if (!bytes?.includes('TS_SOCKET')) return false;
  if (bytes.includes('TS_VISIBLE_DEVICES')) return true;
  throw new VgpuError('USAGE', `${path} is a task-spooler that knows of no GPU. Give the GPU fork, built with NVML.`);
}

function describe(peer: string): Subject & { bytes: Buffer } {
  if (isSpooler(peer)) return { name: SPOOLER, library: null, spooler: resolve(peer), bytes: readFileSync(peer) };
  const library: ShimLibrary = peer === shimPath ? { path: shimPath, kind: OURS } : identifyShim(peer);
  if (library.kind === 'nvshare') nvshareScheduler(library); // fails now, and not after the other rows
  const bytes: Buffer = readFileSync(library.path);
  return { name: nameOf(library, bytes), library, bytes };
}

/** No shim, ours, then the peers. */
export function subjectsFor(peers: readonly string[]): Subject[] {
  const subjects: Subject[] = [{ name: PLAIN, library: null }];
  for (const { name: plainName, bytes, ...subject } of [shimPath, ...peers].map(describe)) {
    const taken = subjects.some(({ name }) => name === plainName);
    const sha256 = createHash('sha256').update(bytes).digest('hex').slice(0, 12);
    subjects.push({ name: taken ? `${plainName} (peer ${subjects.length - 1})` : plainName, ...subject, sha256 });
  }
  return subjects;
}
