import { spawnSync } from 'node:child_process';
import { lstatSync, mkdirSync, readdirSync, readlinkSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';

/** The folders that a peer writes in, by their paths from the root, and the entries of its own that it must not find. */
export type Covered = Record<string, string[]>;

const HOST = '.host';

const mountAndRun = (covered: Covered): string => `for d in ${Object.keys(covered).join(' ')}; do
  mount -n --rbind "/$d" "$0/$d/${HOST}" && mount -n --rbind "$0/$d" "/$d" || exit 125
done
exec "$@"`;

/** Fills a stand-in for `/name` with links to the real entries, so that only new entries land in it. */
function mirror(name: string, hidden: string[], folder: string): void {
  const standIn = join(folder, name);
  mkdirSync(join(standIn, HOST), { recursive: true });
  const done = new Set([...hidden, ...readdirSync(standIn)]);
  for (const entry of readdirSync(`/${name}`).filter((found) => !done.has(found))) {
    const real = `/${name}/${entry}`;
    const isLink = lstatSync(real, { throwIfNoEntry: false })?.isSymbolicLink();
    symlinkSync(isLink ? readlinkSync(real) : `${HOST}/${entry}`, join(standIn, entry));
  }
}

/**
 * The words that run a command in a mount namespace where whatever is created directly in those folders lands in
 * `folder`. Commands given the same folder share those files. Each word execs the next, so the PID is the command's.
 */
export function privateFolders(peer: string, covered: Covered, folder: string): string[] {
  for (const [name, hidden] of Object.entries(covered)) mirror(name, hidden, folder);
  const words = [
    ...(process.getuid?.() === 0 ? [] : ['--map-root-user']),
    '--mount',
    'sh',
    '-c',
    mountAndRun(covered),
    folder,
  ];
  const trial = spawnSync('unshare', [...words, 'true'], { encoding: 'utf8' });
  if (trial.status !== 0) {
    throw new VgpuError(
      'FAILED',
      `${peer} writes under /${Object.keys(covered)[0]}, so it runs only in a mount namespace, and none could be made ` +
        `(${trial.error?.message ?? trial.stderr.trim()}). Install util-linux, and run as root or allow user namespaces.`,
    );
  }
  return ['unshare', ...words];
}
