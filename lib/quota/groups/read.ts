import { basename, dirname } from 'node:path';
import { addon, type GroupPath, type Ledger, type SizedCard } from '../../core/addon';
import { type AsyncOptions, type CardListing, lostCardsOf, tryListCards, tryListCardsAsync } from '../../core/cards';
import { tryCall, VgpuError } from '../../core/errors';
import { resolveTarget, type Target } from '../../core/target';
import { ComputeUse } from './compute-use';
import { describeGroup } from './describe';
import { groupExists, type Located } from './files';
import { fileKey } from './foreign';
import { allGroups, chosenGroups, oneGroup, sweepGroups } from './locate';
import { checkMachineFolder } from './machine-folder';
import { currentGroup, findPath, findPathToView, type Level, readPath } from './path';
import { connect, withDescendants, withoutPassages } from './tree';
import type { Group, GroupListing, GroupOptions, GroupStatus, Status } from './types';
import { isOtherUsers } from './users';

/** A pod has only the cards that it was given, not all of its node's; and a child or a foreign group those that it has entered. */
function readLedger({ group, files, root }: Located, cards: readonly SizedCard[]): Ledger {
  return addon().readLedger(files, group.pod || root !== undefined || group.kind === 'environment' ? [] : cards);
}

/** A pod's processes know its files by the container's paths, so a parent is also looked for by its file's name. */
function findParent(ledger: string, recorded: string, groups: Map<string, GroupStatus>): GroupStatus | undefined {
  const folder: string = dirname(ledger);
  if (!folder.endsWith('.d')) return groups.get(recorded);
  return groups.get(recorded) ?? groups.get(`${folder}/${basename(recorded)}`) ?? groups.get(folder.slice(0, -2));
}

/** An idle group shows what its next process will get, which in a pod, or under the shim, this environment decides. */
function foreseen(target: Target, path: GroupPath, cards: readonly SizedCard[]): Level[] {
  const decides: boolean = !!target.preloaded || path.groups.some(({ kind }) => kind === 'pod');
  return (decides && cards.length > 0 && tryCall(() => readPath(target, cards, path))) || [];
}

/** The groups as a tree, each before its descendants. */
export function readAll(
  target: Target,
  path: GroupPath,
  groups: readonly Located[],
  cards: readonly SizedCard[] = [],
): GroupListing {
  const statuses = new Map<string, GroupStatus>();
  const parents = new Map<string, string>();
  const unreadable: GroupListing['unreadable'] = [];
  const levels: Level[] = foreseen(target, path, cards);
  // A foreign group's processes know its parent by a path of their own.
  const foreign = new Set<string>(groups.flatMap(({ group, root }) => (root === undefined ? [] : group.ledger)));
  const byFile = new Map(foreign.size > 0 ? groups.map(({ group }) => [fileKey(group.ledger), group.ledger]) : []);
  byFile.delete(undefined);
  for (const each of groups) {
    try {
      const ledger: Ledger = readLedger(each, cards);
      const status: GroupStatus = describeGroup(each.group, ledger);
      const level: Level | undefined = levels.find((other) => other.ledger === status.ledger);
      const { cards: shown, priority, prioritySource } = level && status.processes.length === 0 ? level : status;
      statuses.set(status.ledger, { ...status, cards: shown, priority, prioritySource });
      const parent: string = ledger.parentLedger;
      parents.set(status.ledger, each.root === undefined ? parent : (byFile.get(fileKey(each.root + parent)) ?? ''));
    } catch (error) {
      if (!(error instanceof VgpuError) || error.code !== 'LEDGER') throw error;
      const cause: string = isOtherUsers(each) ? "it is another user's; use sudo" : error.message;
      unreadable.push({ ...each.group, error: cause });
    }
  }
  for (const [position, { isLimited, ...level }] of levels.entries()) {
    if (level.kind !== 'environment' || statuses.has(level.ledger)) continue;
    statuses.set(level.ledger, level);
    parents.set(level.ledger, levels[position - 1]?.ledger ?? '');
  }
  // Under a vgpu.conf, a group that no process has joined yet is where this environment would put it.
  const [top, user] = path.installedFolder === null ? [] : path.groups.map(({ ledger }) => statuses.get(ledger));
  const expected = (group: GroupStatus): GroupStatus | undefined => {
    if (group === top || foreign.has(group.ledger)) return undefined;
    return group.kind === 'user' ? top : ['default', 'named'].includes(group.kind) ? (user ?? top) : undefined;
  };
  const parentOf = (group: GroupStatus): GroupStatus | undefined => {
    const recorded = findParent(group.ledger, parents.get(group.ledger) ?? '', statuses);
    return group.processes.length === 0 ? (expected(group) ?? recorded) : recorded;
  };
  return { groups: connect([...statuses.values()], parentOf), unreadable };
}

/** Leaves out the pods and named groups that are neither above nor inside the chosen, of which there may be thousands. */
export function relatives(groups: readonly Located[], path: GroupPath, chosen: readonly Located[]): Located[] {
  const ledgers: string[] = chosen.map(({ group }) => group.ledger);
  const near: Located[] = groups.filter(
    ({ group }) => !group.pod || ledgers.some((each) => each.startsWith(group.ledger) || group.ledger.startsWith(each)),
  );
  // Under a vgpu.conf, every named group is inside the first two levels.
  const shared: string[] = path.installedFolder === null ? [] : path.groups.slice(0, 2).map(({ ledger }) => ledger);
  if (shared.some((ledger) => ledgers.includes(ledger))) return near;
  const linked = new Set<string>([...ledgers, ...path.groups.map(({ ledger }) => ledger)]);
  for (const { group } of near) {
    const parent: string = addon().readParent(group.ledger);
    if (parent !== '' && !shared.includes(parent)) linked.add(parent).add(group.ledger);
  }
  return near.filter(({ group }) => group.kind !== 'named' || linked.has(group.ledger));
}

/** The chosen groups with their descendants, or else all. Those above the chosen are read too, for their limits. */
function list(
  target: Target,
  path: GroupPath,
  chosen: readonly Located[] | undefined,
  cards: readonly SizedCard[] = [],
): GroupListing {
  const all: Located[] = allGroups(target, path, chosen);
  const { groups, unreadable } = readAll(target, path, chosen ? relatives(all, path, chosen) : all, cards);
  if (!chosen) return { groups: withoutPassages(groups), unreadable };
  const ledgers: string[] = chosen.map(({ group }) => group.ledger);
  return {
    groups: withDescendants(groups, ledgers),
    unreadable: unreadable.filter(({ ledger }) => ledgers.includes(ledger)),
  };
}

/** The group that the options pick. It need not exist yet. */
export function findGroup(options: GroupOptions = {}): Group {
  return oneGroup(resolveTarget(options), options).group;
}

/** One group, from the ledgers alone: the driver is not asked. A group with no ledger has no cards and no processes. */
export function readGroup(options: GroupOptions = {}): GroupStatus {
  const target: Target = resolveTarget(options);
  const path: GroupPath = findPathToView(target);
  const { groups, unreadable } = list(target, path, [oneGroup(target, options, path)]);
  if (unreadable[0]) throw new VgpuError('LEDGER', unreadable[0].error);
  return groups[0] as GroupStatus;
}

/** Every group, or those that the options pick, from their ledgers alone: the driver is not asked. */
export function listGroups(options: GroupOptions = {}): GroupListing {
  const target: Target = resolveTarget(options);
  const path: GroupPath = findPathToView(target);
  const chosen: Located[] | undefined = chosenGroups(target, path, options);
  if (!chosen) sweepGroups(target, path, { named: false });
  return list(target, path, chosen);
}

/** Fails for a group that was asked for by a name or a path, and that nothing is known of. */
export function requireExists(target: Target, path: GroupPath, { group, files }: Located): void {
  const isImplied: boolean = group.ledger === currentGroup(target, path).group.ledger;
  if (isImplied || groupExists(files) || group.kind === 'user' || (group.kind === 'all-users' && files.installedConf))
    return;
  throw new VgpuError('LEDGER', `there is no group ${group.name}; 'vgpu-ctl status' lists the groups`);
}

function wrongSettings(target: Target, path: GroupPath): GroupListing['unreadable'] {
  try {
    findPath(target);
    return [];
  } catch (error) {
    return [{ ...currentGroup(target, path).group, error: (error as VgpuError).message }];
  }
}

/** Checks the options, and returns what makes the status of the driver's answer. */
function prepareStatus(options: GroupOptions): (answer: CardListing) => Status {
  const target: Target = resolveTarget(options);
  const path: GroupPath = findPathToView(target);
  const chosen: Located[] | undefined = chosenGroups(target, path, options);
  for (const each of chosen ?? []) requireExists(target, path, each);
  if (!chosen) sweepGroups(target, path, { named: true });
  return ({ cards, readings, error }) => {
    const listing: GroupListing = new ComputeUse(readings).fill(list(target, path, chosen, cards));
    if (error && listing.groups.length + listing.unreadable.length === 0) throw error;
    if (!chosen) listing.unreadable.push(...wrongSettings(target, path));
    return {
      cards,
      lostCards: lostCardsOf(readings),
      driverError: error?.message ?? null,
      ...listing,
      machineFolder: checkMachineFolder(target),
    };
  };
}

/** The cards, and each group's limits and use on every one of them. Without a driver it still gives the groups. */
export function getStatus(options: GroupOptions = {}): Status {
  return prepareStatus(options)(tryListCards(options, true));
}

/** The same, but the event loop goes on while NVML is slow or hangs. */
export async function getStatusAsync(options: GroupOptions & AsyncOptions = {}): Promise<Status> {
  return prepareStatus(options)(await tryListCardsAsync(options, true));
}
