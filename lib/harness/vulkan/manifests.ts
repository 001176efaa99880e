// The manifests by which Vulkan's loader finds its drivers, after its LoaderDriverInterface.md.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';

export interface DriverManifest {
  path: string;
  /** A bare name is left for the dynamic loader to find. */
  library: string;
}

const split = (list = ''): string[] => list.split(':').filter(Boolean);

function searched(env: NodeJS.ProcessEnv): string[] {
  const named: string | undefined = env.VK_DRIVER_FILES || env.VK_ICD_FILENAMES;
  if (named) return split(named);
  const roots: string[] = [
    env.XDG_CONFIG_HOME || (env.HOME && join(env.HOME, '.config')),
    env.XDG_CONFIG_DIRS || '/etc/xdg',
    '/etc',
    env.XDG_DATA_HOME || (env.HOME && join(env.HOME, '.local', 'share')),
    env.XDG_DATA_DIRS || '/usr/local/share:/usr/share',
  ].flatMap((list) => split(list));
  return [...split(env.VK_ADD_DRIVER_FILES), ...roots.map((root) => join(root, 'vulkan', 'icd.d'))];
}

/** As the loader does, it passes over what it can't read, and a manifest for 32-bit programs. */
export function readManifests(place: string): DriverManifest[] {
  try {
    const found = statSync(place);
    if (found.isDirectory())
      return readdirSync(place).flatMap((name) => (name.endsWith('.json') ? readManifests(join(place, name)) : []));
    const { library_path: library, library_arch: bits } = found.isFile() && JSON.parse(readFileSync(place, 'utf8')).ICD;
    if (bits === '32') return [];
    return [{ path: place, library: library.includes('/') ? resolve(dirname(place), library) : library }];
  } catch {
    return [];
  }
}

export function driverManifests(env: NodeJS.ProcessEnv): DriverManifest[] {
  return [...new Set(searched(env).map((place) => resolve(place)))].flatMap(readManifests);
}
