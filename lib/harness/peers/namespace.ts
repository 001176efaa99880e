import { spawnSync } from 'node:child_process';
import { lstatSync, mkdirSync, readdirSync, readlinkSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';

/** The folders that vgpu-manager writes in, and the entries of its own that it must not find there. */
const COVERED: Record<string, string[]> = {
  etc: ['vgpu-manager'],
  tmp: ['.vgpu_lock', '.vmem_node', '.sm_node'],
};

const HOST = '.host';

const MOUNT_AND_RUN = `for d in ${Object.keys(COVERED).join(' ')}; do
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
 * The words that run a command in a mount namespace where whatever is created directly in /etc and /tmp lands in
 * `folder`. Commands given the same folder share those files. Each word execs the next, so the PID is the command's.
 */
export function privateFolders(folder: string): string[] {
  for (const [name, hidden] of Object.entries(COVERED)) mirror(name, hidden, folder);
  const words = [
    ...(process.getuid?.() === 0 ? [] : ['--map-root-user']),
    '--mount',
    'sh',
    '-c',
    MOUNT_AND_RUN,
    folder,
  ];
  const trial = spawnSync('unshare', [...words, 'true'], { encoding: 'utf8' });
  if (trial.status !== 0) {
    throw new VgpuError(
      'FAILED',
      `vgpu-manager writes under /etc, so it runs only in a mount namespace, and none could be made ` +
        `(${trial.error?.message ?? trial.stderr.trim()}). Install util-linux, and run as root or allow user namespaces.`,
    );
  }
  return ['unshare', ...words];
}
