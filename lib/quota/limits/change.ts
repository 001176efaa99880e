import { closeSync, existsSync } from 'node:fs';
import { addon, type GroupFiles, type GroupPath } from '../../core/addon';
import { type Card, pickCard, tryListCards } from '../../core/cards';
import { tryCall, VgpuError } from '../../core/errors';
import { resolveTarget, type Target } from '../../core/target';
import { groupExists, type Located } from '../groups/files';
import { containerGroups, withPinnedFiles } from '../groups/foreign';
import { allGroups, oneGroup, picksGroup } from '../groups/locate';
import { findPathToView, readPath } from '../groups/path';
import { readAll, relatives, requireExists } from '../groups/read';
import { ancestorsOf, withDescendants } from '../groups/tree';
import type { GroupStatus } from '../groups/types';
import { eachUserGroup, isOtherUsers, withoutLedger } from '../groups/users';
import { type Store, storeOf } from './store';
import type { LimitChange, LimitEntry, SetLimitOptions, UnsetLimitOptions } from './types';
import { isSet, parseLimits, toVariables } from './values';

/** From the group's present limits, and the UUIDs that `device` names (none for every card), to its new ones. */
type Edit = (present: () => LimitEntry[], uuids: string[]) => LimitEntry[];

/** A saved file may have been edited to name a card by index, and a ledger knows only UUIDs. */
function byUuid(entries: LimitEntry[], cards: readonly Card[]): LimitEntry[] {
  const indexed = entries.filter(({ card }) => typeof card === 'number');
  // The UUID's entry comes later, so that it wins, as it does in the shim.
  return [
    ...indexed.map((entry) => ({
      ...entry,
      card: cards.find(({ index }) => index === entry.card)?.uuid ?? entry.card,
    })),
    ...entries.filter((entry) => !indexed.includes(entry)),
  ];
}

function pick(target: Target, path: GroupPath, options: UnsetLimitOptions): Located {
  if (!options.eachUser) return oneGroup(target, options, path);
  if (!picksGroup(options)) return eachUserGroup(path);
  throw new VgpuError('USAGE', 'a limit for each user takes no group, ledger, pod, user or container; leave that out');
}

/** The groups after a change, as they stand to the one that was changed. */
function outcome(target: Target, path: GroupPath, changed: Located, cards: Card[]): Omit<LimitChange, 'savedIn'> {
  const { ledger, kind, name, container } = changed.group;
  const known: Located[] = container ? containerGroups(container.id) : allGroups(target, path, [changed]);
  const near = new Set<Located>(relatives(known, path, [changed]));
  const isWorthReading = (each: Located): boolean =>
    !!container || near.has(each) || (!each.group.pod && addon().isBusy(each.group.ledger));
  const { groups, unreadable } = readAll(target, path, known.filter(isWorthReading), cards);
  const [group, ...descendants] = withDescendants(groups, [ledger]);
  if (!group) throw new VgpuError('LEDGER', unreadable.find((each) => each.ledger === ledger)?.error ?? name);
  const above: GroupStatus[] = ancestorsOf(groups, group);
  const isBusy = ({ processes }: GroupStatus): boolean => processes.length > 0;

  const levels: GroupStatus[] = tryCall(() => readPath(target, cards, path)) ?? [];
  const position: number = levels.findIndex((level) => level.ledger === ledger);
  const fromHere = position < 0 ? [] : levels.slice(position + 1).filter((level) => level.kind === 'environment');
  const busy: GroupStatus[] = descendants.filter(isBusy);
  const inside: GroupStatus[] = [
    ...busy,
    ...fromHere.filter((level) => !busy.some((each) => each.name === level.name)),
  ];
  const others = kind === 'user' ? [] : groups.filter((each) => each !== group && isBusy(each));
  const leftAlone = others
    .filter((each) => !above.includes(each) && !busy.includes(each))
    .filter((each) => each.processes.some((process) => process.group === each.name))
    .map((each) => ({ name: each.name, kind: each.kind, ledger: each.ledger }));
  return { group, cards, leftAlone, above, inside };
}

function change(options: UnsetLimitOptions, sets: boolean, edit: Edit): LimitChange {
  const target: Target = resolveTarget(options);
  const path: GroupPath = findPathToView(target);
  const located: Located = pick(target, path, options);
  const { cards, savedIn } = withPinnedFiles(located, (files) => {
    const store: Store = storeOf({ ...located, files }, path.groups[0] as GroupFiles);
    if (!sets && files.kind !== 'default') requireExists(target, path, located);
    return editStore(store, files, options, sets, edit);
  });
  // The owner of vgpu.conf may change a user's limit, and only root may read that user's ledger.
  return { ...outcome(target, path, isOtherUsers(located) ? withoutLedger(located) : located, cards), savedIn };
}

function editStore(
  store: Store,
  files: GroupFiles,
  options: UnsetLimitOptions,
  sets: boolean,
  edit: Edit,
): Pick<LimitChange, 'cards' | 'savedIn'> {
  const devices: (string | number)[] = [options.device ?? []].flat();
  if (devices.length === 0 && options.device !== undefined)
    throw new VgpuError('USAGE', 'the list of devices is empty; name a card, or leave it out to mean every card');
  const { cards, error } = tryListCards(options);
  // A group that has used a card has a driver, though this container may not.
  if (error && (devices.length > 0 || (sets && addon().readLedger(files, []).cards.length === 0))) throw error;
  const uuids: string[] = devices.map((device) => pickCard(cards, device).uuid);

  if (sets || groupExists(files) || store.files.some((file) => file && existsSync(file))) {
    const lock: number = store.lock();
    try {
      const limits: LimitEntry[] = edit(() => byUuid(store.read(), cards), uuids);
      // As in a .conf file, a later entry for a card overrides an earlier one, and one policy holds for all.
      store.write(addon().environmentLimits(toVariables(limits)));
    } finally {
      closeSync(lock);
    }
  }
  return { cards, savedIn: store.files.find((file) => file && existsSync(file)) ?? null };
}

/**
 * Sets a group's limits, at once for its running processes. The limit that is not given stays as it is. Without
 * `device`, a limit replaces the earlier ones for single cards.
 */
export function setLimit(options: SetLimitOptions): LimitChange {
  const given: LimitEntry = parseLimits(options);
  if (!isSet(given)) throw new VgpuError('USAGE', 'give a memory limit such as 8GiB, a compute limit or a priority');
  if (given.priority && options.device !== undefined)
    throw new VgpuError('USAGE', 'a priority holds on every card; set it without --device');
  const overridden = (entry: LimitEntry): LimitEntry => ({
    ...entry,
    ...(given.memory !== null && { memory: null }),
    ...(given.compute !== null && { compute: null }),
  });
  return change(options, true, (present, uuids) => [
    ...present().map((entry) =>
      uuids.length === 0 || uuids.includes(entry.card as string) ? overridden(entry) : entry,
    ),
    ...(uuids.length === 0 ? [given] : uuids.map((card) => ({ ...given, card }))),
  ]);
}

/** Undoes `setLimit`: all of it, or what it said of single cards. Any limit from vgpu.conf or the environment returns. */
export function unsetLimit(options: UnsetLimitOptions = {}): LimitChange {
  // Undoing all reads nothing first, so it also gets rid of a saved file that can't be parsed.
  return change(options, false, (present, uuids) =>
    uuids.length === 0 ? [] : present().filter(({ card }) => !uuids.includes(card as string)),
  );
}
