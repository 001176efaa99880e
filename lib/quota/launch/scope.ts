// The variables that put a command in its groups. It stays inside those of its caller: see settings/scopes.h.
import { statSync } from 'node:fs';
import { dirname } from 'node:path';
import { addon } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import type { Located } from '../groups/files';
import type { LimitEntry } from '../limits/types';
import { toVariables } from '../limits/values';

export type Variables = Record<string, string>;

/** Those that put a process in a group. */
export function joining(env: NodeJS.ProcessEnv, { group, files }: Located): Variables {
  if (['named', 'default', 'all-users'].includes(files.kind))
    return { VGPU_GROUP: group.name, ...(env.VGPU_LEDGER && { VGPU_LEDGER: '' }) };
  if (group.kind === 'user')
    throw new VgpuError('USAGE', `group ${group.name} holds all of that user's jobs already; leave the option out`);
  if (!statSync(dirname(group.ledger), { throwIfNoEntry: false })?.isDirectory()) {
    throw new VgpuError('USAGE', `there is no folder for the ledger ${group.ledger}; make it, or use another path`);
  }
  return { VGPU_LEDGER: group.ledger };
}

/** Those that bring these limits to every card. A card's own variable comes before the general one, so it is set too. */
export function bringing(env: NodeJS.ProcessEnv, limits: LimitEntry): Variables {
  const variables: Variables = toVariables([limits]);
  for (const [general, value] of Object.entries(variables))
    for (const name of Object.keys(env)) if (name.startsWith(`${general}_`)) variables[name] = value;
  return variables;
}

/** Those that keep a command inside the groups and limits that `env` gives, whatever else is changed. */
export function staying(env: NodeJS.ProcessEnv): Variables {
  const entries: string[] = addon().outerVariables(env);
  return Object.fromEntries(entries.map((entry) => [entry.split('=', 1)[0], entry.slice(entry.indexOf('=') + 1)]));
}

/** The one that gives a run a group of its own. */
export function running({ memory, compute, priority }: LimitEntry, isReported: boolean, ledger: string): Variables {
  return { VGPU_RUN: [memory ?? '', compute ?? '', priority ?? '', isReported ? 'report' : '', ledger].join() };
}

/**
 * The one that gives the run with this ledger a reserve, of a size as `parseMemory` reads it. It holds on the cards
 * that `CARDS_VARIABLE` names.
 */
export function reserving(size: string, ledger: string): Variables {
  return { VGPU_RESERVE: [size, ledger].join() };
}

/**
 * UUIDs with commas between them. The shim denies the command every other card, which Vulkan then does not list. A
 * caller's value goes on binding once `staying` has kept it. The launcher sets it for a job that has waited.
 */
export const CARDS_VARIABLE = 'VGPU_CARDS';

const SETTING = /^(VGPU_|CUDA_DEVICE_|GPU_CORE_|CUDA_TASK_PRIORITY$|NVIDIA_VISIBLE_DEVICES$|HOME$)/;

/** The part of an environment that decides its groups. */
export function settingsIn(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(env).filter(([name]) => SETTING.test(name)));
}
