// Finding groups, without reading them.
import { existsSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { type GroupFields, native, toSettings } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { namedFields, type Target } from '../../core/target';
import { fieldsByPath, filesIn, type Located } from './files';
import { findPods, listPods } from './pods';
import { PRIVATE_NAME, privateName, sweepPrivate } from './private';
import type { GroupKind, GroupOptions } from './types';

function located({ kind, fields }: { kind: GroupKind; fields: GroupFields }): Located {
  const [, name, ledger] = fields;
  const owned: string | undefined = privateName(ledger);
  if (owned) return { group: { name: owned, kind: 'private', ledger }, fields };
  return { group: { name: name || (kind === 'pod' ? 'pod' : ledger), kind, ledger }, fields };
}

export function byPath(ledger: string): Located {
  return located({ kind: 'path', fields: fieldsByPath(resolve(ledger)) });
}

/** The group that a process started here would join. */
export function currentGroup({ env, libraryFolder }: Target): Located {
  return located(native('findGroup', toSettings(env), libraryFolder));
}

function namedGroup(target: Target, name: string): Located {
  const { kind, fields } = namedFields(target.env, name);
  const installed: string = join(target.libraryFolder, 'vgpu.conf');
  return located({
    kind,
    fields: [fields[0], fields[1], fields[2], fields[3], existsSync(installed) ? installed : ''],
  });
}

export function userFolder(target: Target): string {
  return dirname(namedFields(target.env, 'default').fields[2]);
}

/** A ledger in the user's folder. One that no name leads to belongs to a run, or to another container. */
function groupOfFile(target: Target, ledger: string): Located {
  const name: string = basename(ledger, '.ledger');
  if (privateName(ledger)) return byPath(ledger);
  try {
    const named: Located = namedGroup(target, name.replace(/@.*/, ''));
    if (named.group.ledger === ledger) return named;
  } catch (error) {
    if (!(error instanceof VgpuError)) throw error;
  }
  return {
    group: { name, kind: name.startsWith('default@') ? 'default' : 'path', ledger },
    fields: fieldsByPath(ledger),
  };
}

const GROUP_FILE = /^(\w[\w.-]{0,63})\.(ledger|conf)$/;
const RESERVED_NAMES: string[] = ['default', 'all-users'];

function userGroups(target: Target): Located[] {
  // Groups with ordinary names differ in nothing else, so the shim is asked about one, and not about a thousand.
  const [kind, , ledger, savedConf, installedConf] = namedGroup(target, 'any').fields;
  const [folder, confFolder] = [dirname(ledger), savedConf && dirname(savedConf)];
  const ordinary = (name: string | undefined): Located | undefined => {
    if (name === undefined || RESERVED_NAMES.includes(name)) return undefined;
    const conf: string = confFolder && `${confFolder}/${name}.conf`;
    return located({ kind: 'named', fields: [kind, name, `${folder}/${name}.ledger`, conf, installedConf] });
  };
  sweepPrivate(folder);
  const running = filesIn(folder).filter((file) => file.endsWith('.ledger'));
  const saved = filesIn(confFolder).flatMap((file) => (file.endsWith('.conf') && GROUP_FILE.exec(file)?.[1]) || []);
  return [
    ...running.map((file) => ordinary(GROUP_FILE.exec(file)?.[1]) ?? groupOfFile(target, `${folder}/${file}`)),
    ...saved.map((name) => ordinary(name) ?? namedGroup(target, name)),
    ...[namedGroup(target, 'all-users')].filter(({ group }) => existsSync(group.ledger)),
  ];
}

function byName(target: Target, text: string): Located {
  const name: string = text.trim();
  if (name === 'pod' && currentGroup(target).group.kind === 'pod') return currentGroup(target);
  if (PRIVATE_NAME.test(name) || name.startsWith('default@')) {
    const found: Located | undefined = userGroups(target).find(({ group }) => group.name === name);
    if (found) return found;
    throw new VgpuError('USAGE', `group ${name} has ended, or is another user's; 'vgpu-ctl status' lists the groups`);
  }
  try {
    // An empty variable is unset, and would quietly mean the default group.
    return namedGroup(target, name || ' ');
  } catch (error) {
    throw error instanceof VgpuError ? new VgpuError('USAGE', error.message.replace(' (VGPU_GROUP)', '')) : error;
  }
}

/** The groups that the options pick; undefined if they pick none. Only a pod can be several. */
export function chosenGroups(target: Target, { group, ledger, pod }: GroupOptions): Located[] | undefined {
  if ([group, ledger, pod].filter((given) => given !== undefined).length > 1) {
    throw new VgpuError('USAGE', 'give only one of group, ledger and pod');
  }
  if (ledger === '') throw new VgpuError('USAGE', "the ledger's path is empty; give the path of a file");
  if (pod !== undefined) return findPods(target, pod);
  if (ledger !== undefined) {
    // By its name, a group's limits are saved too; otherwise its saved file would undo the change.
    const path: string = resolve(ledger);
    const own: boolean = dirname(path) === userFolder(target) && path.endsWith('.ledger');
    return [own ? groupOfFile(target, path) : byPath(path)];
  }
  return group === undefined ? undefined : [byName(target, group)];
}

export function oneGroup(target: Target, options: GroupOptions): Located {
  const [first = currentGroup(target), ...others] = chosenGroups(target, options) ?? [];
  if (others.length === 0) return first;
  const names: string = [first, ...others].map(({ group }) => group.name).join(', ');
  throw new VgpuError('USAGE', `'${options.pod}' matches several containers; use one of ${names}`);
}

/** The user's groups, the one for all users, this environment's, and on a node every pod's. */
export function allGroups(target: Target): Located[] {
  const current: Located = currentGroup(target);
  const inUse: boolean = existsSync(current.group.ledger) || current.group.kind === 'pod' || !!target.preloaded;
  const groups = new Map<string, Located>(inUse || current.fields[4] ? [[current.group.ledger, current]] : []);
  for (const each of userGroups(target)) if (!groups.has(each.group.ledger)) groups.set(each.group.ledger, each);
  for (const each of listPods(target)) groups.set(each.group.ledger, each);
  return [...groups.values()];
}
