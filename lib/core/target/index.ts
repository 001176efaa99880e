// Where a call acts: on which driver, with which copy of the shim, and in whose folders.
import { mkdirSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { addon, type GroupFiles } from '../addon';
import { absolutePaths, nativeRoot, simulatorDir } from '../paths';
import { STATE_FILE, sharedState } from '../simulator/state';
import { preloadedShims } from './shim';

export interface TargetOptions {
  /** Use the simulator's cards, and groups that are kept apart from the real ones. */
  simulate?: boolean;
  /** The environment to take settings from. Default: `process.env`. */
  env?: NodeJS.ProcessEnv;
}

export interface Target {
  simulated: boolean;
  /** The caller's environment, with `changes` made. */
  env: NodeJS.ProcessEnv;
  /** What puts a process on the simulator; empty otherwise. */
  changes: Record<string, string>;
  /** Our shim, where the environment or the image preloads it already. */
  preloaded: string | undefined;
  /** A shim of another make that is preloaded. */
  rival: string | undefined;
  /** The folders of the copies of our shim that processes here load, in that order. Any may hold a vgpu.conf. */
  libraryFolders: string[];
}

const SIMULATED_HOME = /\/vgpu-\d+(-\d+)?\/simulated$/;

/** Whether this environment comes from `run --simulate` or `env --simulate`. */
export function isSimulated(env: NodeJS.ProcessEnv): boolean {
  return SIMULATED_HOME.test(env.VGPU_HOME ?? '');
}

/** The shim's idea of the group with this name, whatever other group the environment names. */
export function namedFiles(env: NodeJS.ProcessEnv, name: string): GroupFiles {
  const site: NodeJS.ProcessEnv = { VGPU_HOME: env.VGPU_HOME, VGPU_ORIGIN: env.VGPU_ORIGIN, HOME: env.HOME };
  return addon().namedGroup({ ...site, ...absolutePaths(site) }, name);
}

/** The folder of this user's ledgers, made and checked as the shim does. */
export function makeUserFolder(env: NodeJS.ProcessEnv): string {
  const files: GroupFiles = namedFiles(env, 'default');
  addon().makeFolder(files);
  return resolve(dirname(files.ledger));
}

/** Variables are emptied, not removed, since a preloaded shim puts back the settings that a child lacks. */
function simulation(env: NodeJS.ProcessEnv): Record<string, string> {
  const changes: Record<string, string> = {};
  if (!isSimulated(env)) {
    changes.VGPU_HOME = join(makeUserFolder(env), 'simulated');
    for (const name of ['VGPU_LEDGER', 'CUDA_DEVICE_MEMORY_SHARED_CACHE', 'VGPU_RUN'])
      if (env[name]) changes[name] = '';
  }
  const home: string = changes.VGPU_HOME ?? (env.VGPU_HOME as string);
  mkdirSync(home, { recursive: true });
  if (env.VGPU_SIM_PROFILE && !env.VGPU_SIM_STATE) changes.VGPU_SIM_STATE = sharedState(home, env.VGPU_SIM_PROFILE);
  else if (!env.VGPU_SIM_STATE) changes.VGPU_SIM_STATE = join(home, STATE_FILE);
  const libraries: string[] = env.LD_LIBRARY_PATH ? env.LD_LIBRARY_PATH.split(':') : [];
  if (!libraries.includes(simulatorDir)) changes.LD_LIBRARY_PATH = [simulatorDir, ...libraries].join(':');
  return changes;
}

export function resolveTarget({ simulate = false, env = process.env }: TargetOptions): Target {
  const shims = preloadedShims(env);
  const ours: string[] = shims.filter(({ kind }) => kind === 'vgpu-ctl').map(({ path }) => path);
  const changes: Record<string, string> = simulate ? simulation(env) : {};
  return {
    simulated: simulate,
    env: { ...env, ...changes },
    changes,
    preloaded: ours[0],
    rival: shims.find((shim) => shim.kind !== 'vgpu-ctl')?.path,
    libraryFolders: ours.length > 0 ? ours.map(dirname) : [nativeRoot],
  };
}
