import { mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { ShimKind, ShimLibrary } from '../../core/target/identify';
import { cleanEnvironment } from '../environment';
import { privateFolders } from './namespace';

export interface Limits {
  memoryBytes?: number;
  /** A strict cap, in percent. */
  computePercent?: number;
}

interface ShimGroupOptions extends Limits {
  /** For the group's files. Use a new one for each group, and remove it afterwards. */
  folder: string;
  /** The cards, as `GPU-…` in NVML's order. vgpu-manager limits only those that it is given. */
  uuids: string[];
}

/** Processes that share one quota under one shim. */
export interface ShimGroup {
  /** The variables that load and configure the shim. */
  variables: NodeJS.ProcessEnv;
  /** What to spawn to run `argv` in the group. Any shim's settings in `env` are left out. */
  command(argv: string[], env: NodeJS.ProcessEnv): { argv: string[]; env: NodeJS.ProcessEnv };
}

function settings(library: ShimLibrary, options: ShimGroupOptions): NodeJS.ProcessEnv {
  const { folder, memoryBytes, computePercent } = options;
  const memory = memoryBytes?.toString();
  const compute = computePercent?.toString();
  const hami = {
    CUDA_DEVICE_MEMORY_LIMIT: memory,
    CUDA_DEVICE_SM_LIMIT: compute,
    GPU_CORE_UTILIZATION_POLICY: compute && 'force',
  };
  const byKind: Record<ShimKind, NodeJS.ProcessEnv> = {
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
  const variables = settings(library, { ...options, folder });
  const prefix = library.kind === 'vgpu-manager' ? privateFolders(folder) : [];
  return {
    variables,
    command(argv, env): ReturnType<ShimGroup['command']> {
      const clean = cleanEnvironment(env, 'preloads', 'settings');
      if (!prefix.length) return { argv, env: { ...clean, ...variables } };
      // The library must not be loaded until the namespace is in place.
      const { LD_PRELOAD, ...rest } = variables;
      return { argv: [...prefix, 'env', `LD_PRELOAD=${LD_PRELOAD}`, ...argv], env: { ...clean, ...rest } };
    },
  };
}
