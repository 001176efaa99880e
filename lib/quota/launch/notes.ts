// What the user of a launch should be told.

import { addon, type Priority, type SizedCard } from '../../core/addon';
import { DRIVER_FIX, driverInstalled, tryListCards } from '../../core/cards';
import { lowestPriority } from '../../core/priorities';
import type { Target } from '../../core/target';
import { formatSize } from '../../core/text';
import { type Level, type LowestLimit, lowestLimit, type Place, readPath } from '../groups/path';
import type { LimitEntry } from '../limits/types';
import { memoryBytes } from '../limits/values';

export function warnings(target: Target, limited: boolean): string[] {
  const notes: string[] = [];
  if (addon().controlDisabled(target.env)) {
    notes.push('CUDA_DISABLE_CONTROL is true, so nothing is limited or counted. Unset it.');
  }
  if (target.rival) notes.push(`${target.rival} is preloaded too, and applies its own limits as well.`);
  if (limited && !target.simulated && !driverInstalled()) notes.push(`found no NVIDIA driver. ${DRIVER_FIX}`);
  return notes;
}

/** Stands for the cards where NVML can't name them. */
const FIRST_CARD: SizedCard = { index: 0, uuid: 'GPU-ffffffff-ffff-ffff-ffff-ffffffffffff', totalBytes: null };

/** A note for each limit on the command's path that is lower than the one that it was given. */
export function lowerLimits(target: Target, place: Place, given: LimitEntry): string[] {
  const found: SizedCard[] = tryListCards({ simulate: target.simulated, env: target.env }).cards;
  const cards: SizedCard[] = found.length > 0 ? found : [FIRST_CARD];
  const levels = readPath(place, cards);
  return cards.flatMap(({ index, uuid }) => {
    const note = (resource: 'memory' | 'compute', { group, card }: LowestLimit, amount: string): string =>
      `card ${index} stays at its lower ${resource} limit of ${amount} ` +
      `(group ${group.name}, from ${card[`${resource}Source`]}).`;
    const memory = given.memory === null ? undefined : lowestLimit(levels, uuid, 'memoryLimitBytes');
    const compute = given.compute === null ? undefined : lowestLimit(levels, uuid, 'computeLimitPercent');
    const wanted: number = memoryBytes(given.memory ?? 'none', memory?.card.cardBytes ?? 0) ?? Infinity;
    return [
      ...(memory && memory.amount < wanted ? [note('memory', memory, formatSize(memory.amount))] : []),
      ...(compute && compute.amount < (given.compute ?? 0) ? [note('compute', compute, `${compute.amount}%`)] : []),
    ];
  });
}

/** A note if a group on the command's path holds it below the priority that it was given. */
export function lowerPriority(levels: readonly Level[], { priority }: LimitEntry): string[] {
  const held: Priority = lowestPriority([...levels, { priority: priority ?? null }]);
  const by: Level | undefined = levels.find((level) => level.priority === held);
  if (!priority || held === priority || !by) return [];
  return [`its priority stays ${held} (group ${by.name}, from ${by.prioritySource}).`];
}
