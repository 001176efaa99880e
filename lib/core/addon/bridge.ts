import { isAbsolute, resolve } from 'node:path';
import type { Group, GroupStatus } from '../../quota/groups/types';
import type { LimitEntry } from '../../quota/limits/types';
import { callAddon } from './load';

/** `KEY=VALUE` strings. */
export type Settings = readonly string[];

/** The shim's `struct group`. */
export type GroupFields = readonly [
  kind: string,
  name: string,
  ledger: string,
  savedConf: string,
  installedConf: string,
];

/** The calls of addon/bridge.h, over the same code that the shim runs. */
interface Bridge {
  /** The limit in the form that files and the environment take. */
  parseMemory(text: string): string;
  /** 100 is no limit. */
  parseCompute(text: string): number;
  parseUuid(text: string): string | null;
  /** Null for no limit, or a percentage of a card of size zero. */
  memoryBytes(limit: string, cardBytes: number): number | null;
  environmentLimits(environment: Settings): LimitEntry[];
  fileLimits(path: string): LimitEntry[];
  saveLimits(path: string, limits: Settings): null;
  controlDisabled(environment: Settings): boolean;
  findGroup(environment: Settings, libraryFolder: string): { kind: Group['kind']; fields: GroupFields };
  makeFolder(group: GroupFields): null;
  getLimits(group: GroupFields): LimitEntry[];
  setLimits(group: GroupFields, limits: Settings): null;
  /** The names of the ledgers among a folder's first 256 entries. */
  listLedgers(folder: string): string[];
  /** Makes a private group's ledger. */
  pinLimits(ledger: string, limits: Settings): null;
  /**
   * `cards` holds an index, a UUID and a size for each card to describe even if the ledger lacks it. `environment` is
   * what the group's next process would bring, and `holds` says whether that is the group's limit already.
   */
  readGroup(
    group: GroupFields,
    cards: readonly (string | number)[],
    environment: Settings,
    holds: boolean,
  ): Pick<GroupStatus, 'cards' | 'processes'>;
}

export function native<Name extends keyof Bridge>(
  name: Name,
  ...args: Parameters<Bridge[Name]>
): ReturnType<Bridge[Name]> {
  return JSON.parse(callAddon((addon: Record<Name, (...args: unknown[]) => string>) => addon[name](...args)));
}

const PATH_VARIABLES: readonly string[] = ['VGPU_HOME', 'VGPU_LEDGER', 'CUDA_DEVICE_MEMORY_SHARED_CACHE'];

/** The variables that hold relative paths, made absolute: the shim takes no other. */
export function anchoredPaths(env: NodeJS.ProcessEnv): Record<string, string> {
  const relative = PATH_VARIABLES.flatMap((name) => {
    const path: string | undefined = env[name];
    return path && !isAbsolute(path) ? [[name, resolve(path)]] : [];
  });
  return Object.fromEntries(relative);
}

export function toSettings(env: NodeJS.ProcessEnv): string[] {
  return Object.entries({ ...env, ...anchoredPaths(env) }).flatMap(([name, value]) =>
    value === undefined ? [] : `${name}=${value}`,
  );
}
