import { mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { ShimKind, ShimLibrary } from '../../core/target/identify';
import { privateFolders } from './namespace';

export interface ShimGroupOptions {
  /** For the group's files. Use a new one for each group, and remove it afterwards. */
  folder: string;
  /** The cards, as `GPU-…` in NVML's order. vgpu-manager limits only those that it is given. */
  uuids: string[];
  memoryBytes?: number;
  /** A strict cap, in percent. */
  computePercent?: number;
}

export interface Command {
  file: string;
  args: string[];
  env: NodeJS.ProcessEnv;
}

/** Processes that share one quota under one shim. */
export interface ShimGroup {
  /** The variables that load and configure the shim. */
  variables: Record<string, string>;
  /** What to spawn to run `argv` in the group. Any shim's settings in `env` are left out. */
  command(argv: string[], env?: NodeJS.ProcessEnv): Command;
}

const SHIM_SETTING =
  /^(LD_PRELOAD|VGPU_(LEDGER|GROUP)|CUDA_(DEVICE_(MEMORY|SM)_\w+|DISABLE_CONTROL|REDIRECT|(MEM|CORE|SM)_\w+)|GPU_CORE_UTILIZATION_POLICY|MANAGER_\w+)$/;

/** `env` less whatever loads or configures a shim. */
export function withoutShims(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !SHIM_SETTING.test(name)));
}

function settings(library: ShimLibrary, options: ShimGroupOptions): Record<string, string | undefined> {
  const { folder, memoryBytes, computePercent } = options;
  const memory = memoryBytes?.toString();
  const compute = computePercent?.toString();
  const hami = {
    CUDA_DEVICE_MEMORY_LIMIT: memory,
    CUDA_DEVICE_SM_LIMIT: compute,
    GPU_CORE_UTILIZATION_POLICY: compute && 'force',
  };
  const byKind: Record<ShimKind, Record<string, string | undefined>> = {
    'vgpu-ctl': { ...hami, VGPU_LEDGER: join(folder, 'group.ledger') },
    'hami-core': { ...hami, CUDA_DEVICE_MEMORY_SHARED_CACHE: join(folder, 'group.cache'), CUDA_REDIRECT: library.path },
    'vgpu-manager': {
      CUDA_MEM_LIMIT: memory,
      CUDA_CORE_LIMIT: compute,
      MANAGER_VISIBLE_DEVICES: options.uuids.join(','),
      MANAGER_COMPATIBILITY_MODE: '0',
    },
  };
  return { ...byKind[library.kind], LD_PRELOAD: library.path };
}

/** Sets up a group under any shim, ours or a peer, so that the shim writes nothing outside `options.folder`. */
export function shimGroup(library: ShimLibrary, options: ShimGroupOptions): ShimGroup {
  const folder = resolve(options.folder);
  mkdirSync(folder, { recursive: true });
  const variables = Object.fromEntries(
    Object.entries(settings(library, { ...options, folder })).filter(
      (entry): entry is [string, string] => entry[1] !== undefined,
    ),
  );
  const prefix = library.kind === 'vgpu-manager' ? privateFolders(folder) : [];
  return {
    variables,
    command(argv: string[], env: NodeJS.ProcessEnv = process.env): Command {
      // The library must not be loaded until the namespace is in place.
      const { LD_PRELOAD, ...rest } = variables;
      const [file = '', ...args] = prefix.length ? [...prefix, 'env', `LD_PRELOAD=${LD_PRELOAD}`, ...argv] : argv;
      return { file, args, env: { ...withoutShims(env), ...(prefix.length ? rest : variables) } };
    },
  };
}
