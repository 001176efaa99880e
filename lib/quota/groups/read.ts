import { type Card, tryListCards } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { resolveTarget, type Target } from '../../core/target';
import { type Brought, describeGroup, type MachineCard } from './describe';
import { groupExists, type Located } from './files';
import { allGroups, chosenGroups, currentGroup, oneGroup } from './locate';
import type { Group, GroupListing, GroupOptions, GroupStatus, Status } from './types';

export function broughtTo(
  target: Target,
  { group }: Located,
  current: Located = currentGroup(target),
): Brought | undefined {
  if (group.ledger !== current.group.ledger) return undefined;
  return { env: target.env, holds: group.kind === 'pod' || target.preloaded !== undefined };
}

export function read({ group, files }: Located, cards: readonly MachineCard[] = [], brought?: Brought): GroupStatus {
  // A pod has only the cards that it was given, not all of its node's.
  return { ...group, ...describeGroup(files, group.pod ? [] : cards, brought) };
}

export function readAll(target: Target, groups: readonly Located[], cards: readonly Card[] = []): GroupListing {
  const listing: GroupListing = { groups: [], unreadable: [] };
  const current: Located | undefined = cards.length > 0 ? currentGroup(target) : undefined;
  for (const each of groups) {
    try {
      listing.groups.push(read(each, cards, current && broughtTo(target, each, current)));
    } catch (error) {
      if (!(error instanceof VgpuError) || error.code !== 'LEDGER') throw error;
      listing.unreadable.push({ ...each.group, error: error.message });
    }
  }
  return listing;
}

/** The group that the options pick. It need not exist yet. */
export function findGroup(options: GroupOptions = {}): Group {
  return oneGroup(resolveTarget(options), options).group;
}

/** One group, from its ledger alone: the driver is not asked. A group with no ledger has no cards and no processes. */
export function readGroup(options: GroupOptions = {}): GroupStatus {
  return read(oneGroup(resolveTarget(options), options));
}

/** Every group, or those that the options pick, from their ledgers alone: the driver is not asked. */
export function listGroups(options: GroupOptions = {}): GroupListing {
  const target: Target = resolveTarget(options);
  return readAll(target, chosenGroups(target, options) ?? allGroups(target));
}

/** The cards, and each group's limits and use on every one of them. Without a driver it still gives the groups. */
export function getStatus(options: GroupOptions = {}): Status {
  const target: Target = resolveTarget(options);
  const chosen: Located[] | undefined = chosenGroups(target, options);
  for (const { group, files } of chosen ?? []) {
    if (groupExists(files) || group.ledger === currentGroup(target).group.ledger) continue;
    throw new VgpuError('LEDGER', `there is no group ${group.name}; 'vgpu-ctl status' lists the groups`);
  }
  const { cards, error } = tryListCards(options);
  const listing: GroupListing = readAll(target, chosen ?? allGroups(target), cards);
  if (error && listing.groups.length + listing.unreadable.length === 0) throw error;
  return { cards, driverError: error?.message ?? null, ...listing };
}
