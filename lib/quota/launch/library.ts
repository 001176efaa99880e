import { existsSync, readFileSync, readlinkSync, renameSync, statSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { nativeRoot, requireBuilt, shimPath } from '../../core/paths';
import { makeUserFolder, resolveTarget, type Target, type TargetOptions } from '../../core/target';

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

/** What a launch must add to `LD_PRELOAD`, and the folders of the shims that its command then loads. */
export function preloading({ env, preloaded, libraryFolders }: Target): Pick<Target, 'libraryFolders'> & {
  variables: Record<string, string>;
} {
  const preloads = (...entries: (string | undefined)[]): Record<string, string> => ({
    LD_PRELOAD: entries.filter(Boolean).join(':'),
  });
  if (preloaded === undefined) return { variables: preloads(env.LD_PRELOAD, ownLibrary(env)), libraryFolders };
  if (readFileSync(preloaded).includes('VGPU_RUN')) return { variables: {}, libraryFolders };
  // An image's older shim would not know a run's limit. Ours goes first, and takes that one's vgpu.conf.
  return { variables: preloads(ownLibrary(env), env.LD_PRELOAD), libraryFolders: [nativeRoot, ...libraryFolders] };
}
