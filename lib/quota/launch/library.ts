import { existsSync, readlinkSync, renameSync, statSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { nativeRoot, requireBuilt, shimPath } from '../../core/paths';
import { makeUserFolder, type TargetOptions } from '../../core/target';

const SEPARATORS = /[\s:]/;

/** The shim's path for `LD_PRELOAD`. That can't hold a space or a colon, so such a folder is reached by a link. */
export function preloadPath({ env = process.env }: Pick<TargetOptions, 'env'> = {}): string {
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
