import { existsSync, readFileSync, readlinkSync, renameSync, statSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { absolutePaths, nativeRoot, requireBuilt, shimPath } from '../../core/paths';
import { makeUserFolder, resolveTarget, type Target, type TargetOptions } from '../../core/target';
import { keptCopy } from './kept-copy';

const SEPARATORS = /[\s:]/;

/** This package's own shim. `LD_PRELOAD` can't hold a space or a colon, so such a folder is reached by a link. */
function ownLibrary(env: NodeJS.ProcessEnv): string {
  if (!SEPARATORS.test(requireBuilt(shimPath))) return shimPath;
  const { dev, ino } = statSync(nativeRoot);
  const link: string = join(makeUserFolder(env), `lib-${dev}-${ino}`);
  if (SEPARATORS.test(link)) {
    throw new VgpuError(
      'SETTINGS',
      `LD_PRELOAD can't hold ${shimPath}; move it, or VGPU_HOME, to a path with no space or colon`,
    );
  }
  if (!existsSync(link) || readlinkSync(link) !== nativeRoot) {
    symlinkSync(nativeRoot, `${link}.${process.pid}`);
    renameSync(`${link}.${process.pid}`, link);
  }
  return join(link, basename(shimPath));
}

/** The shim's path for `LD_PRELOAD`. Where one is preloaded already it is that one, whose vgpu.conf must not be lost. */
export function preloadPath({ env = process.env }: Pick<TargetOptions, 'env'> = {}): string {
  return resolveTarget({ env }).preloaded ?? ownLibrary(env);
}

/**
 * What a launch must add to `LD_PRELOAD`, and the folders of the shims that its command then loads. With `isForNow` the
 * variables are for a command that starts now, and will not be stored.
 */
export function preloading(
  { env, preloaded, libraryFolders }: Target,
  isForNow: boolean,
): Pick<Target, 'libraryFolders'> & { variables: Record<string, string> } {
  if (preloaded !== undefined && readFileSync(preloaded).includes('VGPU_RUN')) return { variables: {}, libraryFolders };
  const own: string = ownLibrary(env);
  const copy: string | undefined = keptCopy({ ...env, ...absolutePaths(env) });
  // Stored variables must follow upgrades, and VGPU_HOME may be closed to other users and machines.
  const [library, spare] = copy && isForNow && !env.VGPU_HOME ? [copy, own] : [own, copy];
  const preloads = (...entries: (string | undefined)[]): Record<string, string> => ({
    LD_PRELOAD: entries.filter(Boolean).join(':'),
    ...(spare && { VGPU_SPARE_LIBRARY: spare }),
  });
  if (preloaded === undefined) return { variables: preloads(env.LD_PRELOAD, library), libraryFolders };
  // An image's older shim would not know a run's limit. Ours goes first, and takes that one's vgpu.conf.
  return { variables: preloads(library, env.LD_PRELOAD), libraryFolders: [nativeRoot, ...libraryFolders] };
}
