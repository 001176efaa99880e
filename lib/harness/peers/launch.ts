import { mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Priority } from '../../core/addon';
import type { ShimKind, ShimLibrary } from '../../core/target/identify';
import { CARDS_VARIABLE, reserving, running, staying, type Variables } from '../../quota/launch/scope';
import { parseLimits } from '../../quota/limits/values';
import { cleanEnvironment } from '../environment';
import { type Covered, privateFolders } from './namespace';

const MANAGER_FOLDERS: Covered = { etc: ['vgpu-manager'], tmp: ['.vgpu_lock', '.vmem_node', '.sm_node'] };
const TASK_PRIORITIES: Record<Priority, string> = { high: '0', normal: '1', low: '2' };

export interface Limits {
  memoryBytes?: number;
  /** A strict cap, in percent. */
  computePercent?: number;
  /** The index of the one card that has that cap. Default: all. Only for our shim. */
  computeCard?: number;
  priority?: Priority;
  /** How our shim gets the memory limit, if not as a pod does. A peer has only the one way. */
  nesting?: 'run' | 'three limits' | 'reserve';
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

/** As `run --memory` or `run --reserve` places a job; and as two of those do, one inside the other, in a pod. */
function ourGroups({ folder, memoryBytes, nesting, uuids }: ShimGroupOptions): NodeJS.ProcessEnv {
  const ledger = (name: string): string => join(folder, `private-${name}@0-0.ledger`);
  const run = (name: string): Variables => running(parseLimits({ memory: memoryBytes }), false, ledger(name));
  const pod: Variables = { VGPU_LEDGER: join(folder, 'group.ledger') };
  if (nesting === 'run') return { VGPU_HOME: folder, ...run('1') };
  if (nesting === 'reserve') {
    const size: string = parseLimits({ memory: memoryBytes }).memory ?? '';
    return { VGPU_HOME: folder, ...run('1'), ...reserving(size, ledger('1')), [CARDS_VARIABLE]: uuids.join() };
  }
  if (nesting === undefined) return pod;
  const limited: Variables = { ...pod, CUDA_DEVICE_MEMORY_LIMIT: `${2 * (memoryBytes ?? 0)}` };
  return { ...limited, ...staying({ ...limited, ...run('1') }), ...run('2') };
}

function settings(library: ShimLibrary, options: ShimGroupOptions): NodeJS.ProcessEnv {
  const { folder, memoryBytes, computePercent, computeCard, priority } = options;
  const memory = memoryBytes?.toString();
  const compute = computePercent?.toString();
  const hami = {
    CUDA_DEVICE_MEMORY_LIMIT: memory,
    [`CUDA_DEVICE_SM_LIMIT${computeCard === undefined ? '' : `_${computeCard}`}`]: compute,
    GPU_CORE_UTILIZATION_POLICY: compute && 'force',
    CUDA_TASK_PRIORITY: priority && TASK_PRIORITIES[priority],
  };
  const byKind: Record<ShimKind, NodeJS.ProcessEnv> = {
    'vgpu-ctl': { ...hami, ...ourGroups(options) },
    'hami-core': { ...hami, CUDA_DEVICE_MEMORY_SHARED_CACHE: join(folder, 'group.cache'), CUDA_REDIRECT: library.path },
    'vgpu-manager': {
      CUDA_MEM_LIMIT: memory,
      CUDA_CORE_LIMIT: compute,
      MANAGER_VISIBLE_DEVICES: options.uuids.join(','),
      MANAGER_COMPATIBILITY_MODE: '0',
    },
    nvshare: {},
  };
  return { ...byKind[library.kind], LD_PRELOAD: library.path };
}

/** Sets up a group under any shim, ours or a peer, so that the shim writes nothing outside `options.folder`. */
export function shimGroup(library: ShimLibrary, options: ShimGroupOptions): ShimGroup {
  const folder = resolve(options.folder);
  mkdirSync(folder, { recursive: true });
  const variables = settings(library, { ...options, folder });
  const prefix = library.kind === 'vgpu-manager' ? privateFolders(library.kind, MANAGER_FOLDERS, folder) : [];
  return groupOf(variables, prefix);
}

/** `prefix` is the words that enter its mount namespace, if it has one. */
export function groupOf(variables: NodeJS.ProcessEnv, prefix: string[]): ShimGroup {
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
