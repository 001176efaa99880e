import { existsSync } from 'node:fs';
import { addon } from '../../core/addon';
import { type Card, pickCard, tryListCards } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { resolveTarget, type Target } from '../../core/target';
import type { Brought } from '../groups/describe';
import { groupExists, type Located } from '../groups/files';
import { allGroups, oneGroup } from '../groups/locate';
import { broughtTo, read, readAll } from '../groups/read';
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

function change(options: UnsetLimitOptions, needsDriver: boolean, edit: Edit): LimitChange {
  const target: Target = resolveTarget(options);
  const located: Located = oneGroup(target, options);
  const { files } = located;
  const devices: (string | number)[] = [options.device ?? []].flat();
  if (devices.length === 0 && options.device !== undefined)
    throw new VgpuError('USAGE', 'the list of devices is empty; name a card, or leave it out to mean every card');
  const { cards, error } = tryListCards(options);
  // A group that has used a card has a driver, though this container may not.
  if (error && (devices.length > 0 || (needsDriver && read(located).cards.length === 0))) throw error;
  const uuids: string[] = devices.map((device) => pickCard(cards, device).uuid);

  // All that can fail comes before the change.
  const brought: Brought | undefined = broughtTo(target, located);
  addon().environmentLimits(brought?.env ?? {});
  const others: Located[] = allGroups(target).filter(({ group }) => group.ledger !== files.ledger && !group.pod);
  const limits: LimitEntry[] = edit(() => byUuid(addon().getLimits(files), cards), uuids);
  // As in a .conf file, a later entry for a card overrides an earlier one, and one policy holds for all.
  if (limits.some(isSet) || groupExists(files))
    addon().setLimits(files, addon().environmentLimits(toVariables(limits)));

  const busy = readAll(target, others).groups.filter(({ processes }) => processes.length > 0);
  return {
    group: read(located, cards, brought),
    cards,
    savedIn: files.savedConf && existsSync(files.savedConf) ? files.savedConf : null,
    leftAlone: busy.map(({ name, kind, ledger }) => ({ name, kind, ledger })),
  };
}

/**
 * Sets a group's limits, at once for its running processes. The limit that is not given stays as it is. Without
 * `device`, a limit replaces the earlier ones for single cards.
 */
export function setLimit(options: SetLimitOptions): LimitChange {
  const given: LimitEntry = parseLimits(options);
  if (!isSet(given)) throw new VgpuError('USAGE', 'give a memory limit such as 8GiB, a compute limit, or both');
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
