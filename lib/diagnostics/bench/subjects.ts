import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { shimPath } from '../../core/paths';
import { identifyShim, type ShimLibrary } from '../../harness/peers';
import { OURS, PLAIN } from './types';

export interface Subject {
  name: string;
  library: ShimLibrary | null;
  sha256?: string;
}

/** HAMi-core's file has the same name as ours, so a peer is named by what is in it. */
function nameOf({ kind, path }: ShimLibrary, bytes: Buffer): string {
  if (kind !== 'hami-core') return kind;
  return bytes.includes('[HAMI-core') ? 'HAMi-core' : basename(path);
}

/** No shim, ours, then the peers. */
export function subjectsFor(peers: readonly string[]): Subject[] {
  const subjects: Subject[] = [{ name: PLAIN, library: null }];
  for (const library of [{ path: shimPath, kind: OURS } as const, ...peers.map(identifyShim)]) {
    const bytes = readFileSync(library.path);
    const plainName = nameOf(library, bytes);
    const taken = subjects.some(({ name }) => name === plainName);
    const sha256 = createHash('sha256').update(bytes).digest('hex').slice(0, 12);
    subjects.push({ name: taken ? `${plainName} (peer ${subjects.length - 1})` : plainName, library, sha256 });
  }
  return subjects;
}
