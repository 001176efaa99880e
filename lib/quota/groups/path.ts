// The groups that a process started here would join.

import { addon, type GroupFiles, type GroupPath, type SizedCard } from '../../core/addon';
import { tryCall } from '../../core/errors';
import { absolutePaths } from '../../core/paths';
import type { Target } from '../../core/target';
import { describeGroup } from './describe';
import { type Located, located } from './files';
import { connect } from './tree';
import type { GroupCard, GroupStatus } from './types';

/** All that decides a path. */
export type Place = Pick<Target, 'env' | 'libraryFolders'>;

function settingsOf({ env }: Place): NodeJS.ProcessEnv {
  return { ...env, ...absolutePaths(env) };
}

export function findPath(place: Place): GroupPath {
  return addon().findPath(settingsOf(place), place.libraryFolders);
}

const LIMIT_VARIABLE = /CUDA_DEVICE_(MEMORY|SM)_LIMIT|GPU_CORE_UTILIZATION_POLICY|(VGPU|CUDA_TASK)_PRIORITY/;

/** For a command that starts no process, and so can do without limits in its environment that are wrong. */
export function findPathToView(place: Place): GroupPath {
  const others = (): NodeJS.ProcessEnv =>
    Object.fromEntries(Object.entries(place.env).filter(([name]) => !LIMIT_VARIABLE.test(name)));
  return tryCall(() => findPath(place)) ?? findPath({ ...place, env: others() });
}

const UNNAMED: readonly GroupFiles['kind'][] = ['user', 'environment', 'report'];

/** The group that a command acts on if none is given. Under a vgpu.conf that is the top one, for those who may change it. */
export function currentGroup(place: Place, { groups, installedFolder }: GroupPath = findPath(place)): Located {
  const top = groups[0] as GroupFiles;
  const innermost: GroupFiles = groups.findLast(({ kind }) => !UNNAMED.includes(kind)) ?? top;
  const isImplied: boolean = installedFolder !== null && innermost.kind === 'default' && !place.env.VGPU_GROUP;
  return located(isImplied && !top.isLocked ? top : innermost);
}

/** A group on a path. */
export interface Level extends GroupStatus {
  /** Whether it has a limit on any card, even one that was not asked about. */
  isLimited: boolean;
}

/** Each with the limits that such a process would find on `cards`, outermost first. */
export function readPath(place: Place, cards: readonly SizedCard[], { groups }: GroupPath = findPath(place)): Level[] {
  const ledgers = addon().readPath(settingsOf(place), place.libraryFolders, cards);
  const levels: Level[] = ledgers.flatMap((ledger, position) => {
    const files = groups[position] as GroupFiles;
    if (ledger === null || files.kind === 'report') return [];
    return { ...describeGroup(located(files).group, ledger), isLimited: ledger.isLimited };
  });
  return connect(levels, (_, position) => levels[position - 1]);
}

export interface LowestLimit {
  group: GroupStatus;
  card: GroupCard;
  amount: number;
}

/** The lowest limit of one kind that these groups have on a card. Of equals, the innermost. */
export function lowestLimit(
  groups: readonly GroupStatus[],
  uuid: string,
  field: 'memoryLimitBytes' | 'computeLimitPercent',
): LowestLimit | undefined {
  let lowest: LowestLimit | undefined;
  for (const group of groups) {
    const card: GroupCard | undefined = group.cards.find((each) => each.uuid === uuid);
    const amount: number | null = card?.[field] ?? null;
    if (card && amount !== null && amount <= (lowest?.amount ?? amount)) lowest = { group, card, amount };
  }
  return lowest;
}
