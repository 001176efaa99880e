// Finding groups, without reading them.
import { existsSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import type { GroupFiles, GroupPath } from '../../core/addon';
import { tryCall, VgpuError } from '../../core/errors';
import { namedFiles, type Target } from '../../core/target';
import { childAt, filesByPath, filesIn, type Located, located } from './files';
import { containerGroups, outermostGroup } from './foreign';
import { currentGroup, findPathToView } from './path';
import { findPods, listPods, podChildren } from './pods';
import { type Sweep, sweep } from './sweep';
import type { GroupKind, GroupOptions } from './types';
import { otherUsersGroups, userGroup } from './users';

/** A group on the caller's own path is as the shim has it there, with its vgpu.conf and who may change it. */
function asOnPath({ groups }: GroupPath, found: Located): Located {
  const files: GroupFiles | undefined = groups.find(({ ledger }) => ledger === found.files.ledger);
  return files ? located(files) : found;
}

/** Under a vgpu.conf such a group takes that file's limits, so only those who may change that may change it. */
function byPath({ groups: [top], installedFolder }: GroupPath, ledger: string): Located {
  const isShared: boolean = /^(user|all-users)@/.test(basename(ledger)) && process.geteuid?.() !== 0;
  const { installedConf = null, isLocked = false } = (installedFolder !== null && top) || {};
  return childAt(ledger) ?? located({ ...filesByPath(ledger), installedConf, isLocked: isLocked || isShared });
}

function userFolder(target: Target): string {
  return dirname(namedFiles(target.env, 'default').ledger);
}

/** A ledger in the user's folder. One that no name leads to belongs to a child, or to another container. */
function groupOfFile(target: Target, ledger: string): Located {
  const name: string = basename(ledger, '.ledger');
  const named: GroupFiles | undefined = tryCall(() => namedFiles(target.env, name.replace(/@.*/, '')));
  if (named?.ledger === ledger) return located(named);
  const kind: GroupKind = name.startsWith('default@') ? 'default' : 'path';
  const files: GroupFiles = { ...filesByPath(ledger), isLocked: name.startsWith('user@') };
  return childAt(ledger) ?? { group: { name, kind, ledger }, files };
}

const GROUP_FILE = /^(\w[\w.-]{0,63})\.(ledger|conf)$/;
const RESERVED_NAMES: string[] = ['default', 'all-users'];

/** The ledgers of reports and of users are no groups to list. */
const isListed = (file: string): boolean => file.endsWith('.ledger') && !/^(report-\d[\d-]*|user)@/.test(file);

function savedNames({ savedConfs }: GroupFiles): string[] {
  return savedConfs
    .flatMap((conf) => (conf ? filesIn(dirname(conf)) : []))
    .flatMap((file) => (file.endsWith('.conf') && GROUP_FILE.exec(file)?.[1]) || []);
}

/** The groups with a ledger in the user's folder, or with limits that the user has saved. */
function ownGroups(target: Target): Located[] {
  // Groups with ordinary names differ in nothing else, so the shim is asked about one, and not about a thousand.
  const any: GroupFiles = namedFiles(target.env, 'any');
  const folder: string = dirname(any.ledger);
  const confFolders: (string | null)[] = any.savedConfs.map((conf) => conf && dirname(conf));
  const ordinary = (name: string | undefined): Located | undefined => {
    if (name === undefined || RESERVED_NAMES.includes(name)) return undefined;
    const savedConfs = confFolders.map((confFolder) => confFolder && `${confFolder}/${name}.conf`);
    return located({ ...any, name, ledger: `${folder}/${name}.ledger`, savedConfs });
  };
  const running: string[] = filesIn(folder).filter(isListed);
  const hasLedger = new Set<string>(running);
  const allUsers: GroupFiles = namedFiles(target.env, 'all-users');
  return [
    ...running.map((file) => ordinary(GROUP_FILE.exec(file)?.[1]) ?? groupOfFile(target, `${folder}/${file}`)),
    ...savedNames(any)
      .filter((name) => !hasLedger.has(`${name}.ledger`))
      .map((name) => ordinary(name) ?? located(namedFiles(target.env, name))),
    ...(existsSync(allUsers.ledger) ? [located(allUsers)] : []),
  ];
}

/** Of a group that is not one user's. Any other's are in the user's folder. */
function childrenOf({ group, files, root }: Located): Located[] {
  if (root !== undefined) return [];
  if (group.pod) return podChildren(group);
  if (files.name && group.kind !== 'all-users') return [];
  return filesIn(`${files.ledger}.d`).flatMap((file) => childAt(`${files.ledger}.d/${file}`) ?? []);
}

/** Groups that have saved limits stay, and so do those that this environment puts its processes in. */
export function sweepGroups(target: Target, path: GroupPath, { named, spared }: Sweep): void {
  const own: string = userFolder(target);
  const kept = new Set<string | undefined>([
    spared,
    ...path.groups.filter(({ kind }) => kind === 'named' || kind === 'environment').map(({ ledger }) => ledger),
    ...(named ? savedNames(namedFiles(target.env, 'any')) : []).map((name) => `${own}/${name}.ledger`),
  ]);
  for (const folder of new Set([own, path.childrenFolder, `${path.groups[0]?.ledger}.d`])) sweep(folder, named, kept);
}

/** Those on this environment's path, the user's own, any that are `chosen`, and on a node every pod's. */
export function allGroups(target: Target, path: GroupPath, chosen: readonly Located[] = []): Located[] {
  const current: Located = currentGroup(target, path);
  const isAlwaysShown = (files: GroupFiles): boolean =>
    files.kind === 'user'
      ? existsSync(dirname(files.installedConf as string))
      : !!files.installedConf ||
        (files.ledger === current.files.ledger && (current.group.kind === 'pod' || !!target.preloaded));
  const onPath: Located[] = path.groups
    .filter((files) => files.kind !== 'report' && (isAlwaysShown(files) || existsSync(files.ledger)))
    .map(located);

  const groups = new Map<string, Located>();
  for (const each of [...onPath, ...otherUsersGroups(path), ...ownGroups(target), ...chosen])
    if (!groups.has(each.group.ledger)) groups.set(each.group.ledger, each);
  for (const each of listPods(target)) groups.set(each.group.ledger, each);
  for (const each of [...groups.values()].flatMap(childrenOf)) groups.set(each.group.ledger, each);
  return [...groups.values()];
}

/** The names that only a listing can give. */
const LISTED_NAME = /^private-\d+(-\d+)?$|^(default|env)@|\/(private-|env@)/;

function byName(target: Target, path: GroupPath, text: string): Located {
  const name: string = text.trim();
  const pod: GroupFiles | undefined = path.groups.find(({ kind }) => kind === 'pod' || kind === 'beside');
  if (name === 'pod' && pod) return located(pod);
  if (name.startsWith('user:')) return userGroup(path, name.slice('user:'.length));
  if (LISTED_NAME.test(name)) {
    sweepGroups(target, path, { named: false });
    const found: Located | undefined = allGroups(target, path).find(({ group }) => group.name === name);
    if (found) return found;
    throw new VgpuError('USAGE', `group ${name} has ended, or is another user's; 'vgpu-ctl status' lists the groups`);
  }
  try {
    // An empty variable is unset, and would quietly mean the default group.
    return asOnPath(path, located(namedFiles(target.env, name || ' ')));
  } catch (error) {
    throw error instanceof VgpuError ? new VgpuError('USAGE', error.message.replace(' (VGPU_GROUP)', '')) : error;
  }
}

export function picksGroup({ group, ledger, pod, user, container }: GroupOptions): boolean {
  return (group ?? ledger ?? pod ?? user ?? container) !== undefined;
}

/** The groups that the options pick; undefined if they pick none. Only a pod or a container can be several. */
export function chosenGroups(target: Target, path: GroupPath, options: GroupOptions): Located[] | undefined {
  const { group, ledger, pod, user, container } = options;
  if ([group, ledger, pod, user, container].filter((given) => given !== undefined).length > 1) {
    throw new VgpuError('USAGE', 'give only one of group, ledger, pod, user and container');
  }
  if (ledger === '') throw new VgpuError('USAGE', "the ledger's path is empty; give the path of a file");
  if (pod !== undefined) return findPods(target, pod);
  if (container !== undefined) return containerGroups(container);
  if (user !== undefined) return [userGroup(path, user)];
  if (ledger !== undefined) {
    // By its name, a group's limits are saved too; otherwise its saved file would undo the change.
    const file: string = resolve(ledger);
    const isOwn: boolean = dirname(file) === userFolder(target) && file.endsWith('.ledger');
    return [asOnPath(path, isOwn ? groupOfFile(target, file) : byPath(path, file))];
  }
  return group === undefined ? undefined : [byName(target, path, group)];
}

export function oneGroup(target: Target, options: GroupOptions, path: GroupPath = findPathToView(target)): Located {
  const [first = currentGroup(target, path), ...others] = chosenGroups(target, path, options) ?? [];
  if (others.length === 0) return first;
  if (options.container !== undefined) return outermostGroup([first, ...others]);
  const names: string = [first, ...others].map(({ group }) => group.name).join(', ');
  throw new VgpuError('USAGE', `'${options.pod}' matches several containers; use one of ${names}`);
}
