// Finding groups, without reading them.
import { existsSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { addon, type GroupFiles } from '../../core/addon';
import { tryCall, VgpuError } from '../../core/errors';
import { absolutePaths } from '../../core/paths';
import { namedFiles, type Target } from '../../core/target';
import { filesByPath, filesIn, type Located } from './files';
import { findPods, listPods } from './pods';
import { PRIVATE_NAME, privateName, sweepPrivate } from './private';
import type { GroupKind, GroupOptions } from './types';

function located(files: GroupFiles): Located {
  const { ledger } = files;
  const owned: string | undefined = privateName(ledger);
  if (owned) return { group: { name: owned, kind: 'private', ledger }, files };
  const kind: GroupKind = files.kind === 'beside' ? 'pod' : files.kind;
  return { group: { name: files.name ?? (kind === 'pod' ? 'pod' : ledger), kind, ledger }, files };
}

export function byPath(ledger: string): Located {
  return located(filesByPath(resolve(ledger)));
}

/** The group that a process started here would join. */
export function currentGroup({ env, libraryFolder }: Target): Located {
  return located(addon().findGroup({ ...env, ...absolutePaths(env) }, libraryFolder));
}

function namedGroup(target: Target, name: string): Located {
  const installed: string = join(target.libraryFolder, 'vgpu.conf');
  return located({ ...namedFiles(target.env, name), installedConf: existsSync(installed) ? installed : null });
}

export function userFolder(target: Target): string {
  return dirname(namedFiles(target.env, 'default').ledger);
}

/** A ledger in the user's folder. One that no name leads to belongs to a run, or to another container. */
function groupOfFile(target: Target, ledger: string): Located {
  const name: string = basename(ledger, '.ledger');
  if (privateName(ledger)) return byPath(ledger);
  const named: Located | undefined = tryCall(() => namedGroup(target, name.replace(/@.*/, '')));
  if (named?.group.ledger === ledger) return named;
  const kind: GroupKind = name.startsWith('default@') ? 'default' : 'path';
  return { group: { name, kind, ledger }, files: filesByPath(ledger) };
}

const GROUP_FILE = /^(\w[\w.-]{0,63})\.(ledger|conf)$/;
const RESERVED_NAMES: string[] = ['default', 'all-users'];

function userGroups(target: Target): Located[] {
  // Groups with ordinary names differ in nothing else, so the shim is asked about one, and not about a thousand.
  const { kind, ledger, savedConf, installedConf } = namedGroup(target, 'any').files;
  const [folder, confFolder] = [dirname(ledger), savedConf && dirname(savedConf)];
  const ordinary = (name: string | undefined): Located | undefined => {
    if (name === undefined || RESERVED_NAMES.includes(name)) return undefined;
    const conf: string | null = confFolder && `${confFolder}/${name}.conf`;
    return located({ kind, name, ledger: `${folder}/${name}.ledger`, savedConf: conf, installedConf });
  };
  sweepPrivate(folder);
  const running = filesIn(folder).filter((file) => file.endsWith('.ledger'));
  const saved = filesIn(confFolder ?? '').flatMap(
    (file) => (file.endsWith('.conf') && GROUP_FILE.exec(file)?.[1]) || [],
  );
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
  const groups = new Map<string, Located>(
    inUse || current.files.installedConf ? [[current.group.ledger, current]] : [],
  );
  for (const each of userGroups(target)) if (!groups.has(each.group.ledger)) groups.set(each.group.ledger, each);
  for (const each of listPods(target)) groups.set(each.group.ledger, each);
  return [...groups.values()];
}
