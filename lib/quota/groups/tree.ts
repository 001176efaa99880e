// How groups stand to each other: their parents, whose limit binds, and which group each process is really in.
import type { Refusal } from '../../core/addon';
import { lowestPriority } from '../../core/priorities';
import type { GroupCard, GroupProcess, GroupStatus } from './types';

function bind(card: GroupCard, name: string, above: GroupCard | undefined, computeAbove: number): void {
  const room: number | null = card.memoryLimitBytes === null ? null : card.memoryLimitBytes - card.usedBytes;
  const isOwn: boolean = room !== null && Math.max(0, room) <= (above?.memoryRoomBytes ?? Infinity);
  card.memoryBoundBy = isOwn ? name : (above?.memoryBoundBy ?? null);
  card.memoryRoomBytes = isOwn ? Math.max(0, room ?? 0) : (above?.memoryRoomBytes ?? null);
  const percent: number | null = card.computeLimitPercent;
  card.computeBoundBy = percent !== null && percent <= computeAbove ? name : (above?.computeBoundBy ?? null);
}

/** A process has the same PID and time of joining in each of its ledgers. */
const processKey = ({ pid, joinedMs }: GroupProcess): string => `${pid}@${joinedMs}`;

/** Fills in what depends on a group's parent, and gives the groups with each one before its descendants. */
export function connect<Status extends GroupStatus>(
  groups: readonly Status[],
  parentOf: (group: Status, position: number) => Status | undefined,
): Status[] {
  const children = new Map<Status | undefined, Status[]>([[undefined, []]]);
  for (const group of groups) children.set(group, []);
  for (const [position, group] of groups.entries()) children.get(parentOf(group, position))?.push(group);

  const ordered = new Set<Status>();
  const innermost = new Map<string, string>();
  const visit = (group: Status, ancestors: Status[]): void => {
    if (ordered.size === ordered.add(group).size) return;
    group.parent = ancestors[0]?.name ?? null;
    group.effectivePriority = lowestPriority([group, ...ancestors]);
    for (const card of group.cards) {
      const above = ancestors.flatMap(({ cards }) => cards.filter(({ uuid }) => uuid === card.uuid));
      bind(card, group.name, above[0], Math.min(...above.map((each) => each.computeLimitPercent ?? Infinity)));
    }
    for (const process of group.processes) innermost.set(processKey(process), group.name);
    for (const child of children.get(group) ?? []) visit(child, [group, ...ancestors]);
  };
  // Two named groups can each have been started inside the other, and neither is then a root.
  for (const group of [...(children.get(undefined) ?? []), ...groups]) visit(group, []);

  for (const process of groups.flatMap(({ processes }) => processes))
    process.group = innermost.get(processKey(process)) ?? process.group;
  return [...ordered];
}

function hasLimit({ cards, priority }: GroupStatus): boolean {
  return (
    priority !== null ||
    cards.some(({ memoryLimit, computeLimitPercent }) => memoryLimit !== null || computeLimitPercent !== null)
  );
}

/** Leaves out a `default` that only passes its children's use on. */
export function withoutPassages(groups: readonly GroupStatus[]): GroupStatus[] {
  const parents = new Set<string | null>(groups.map(({ parent }) => parent));
  const isPassage = (group: GroupStatus): boolean =>
    group.kind === 'default' &&
    parents.has(group.name) &&
    !hasLimit(group) &&
    group.processes.every((process) => process.group !== group.name);
  const passages = new Map(groups.filter(isPassage).map(({ name, parent }) => [name, parent]));
  const kept: GroupStatus[] = groups.filter(({ name }) => !passages.has(name));
  for (const group of kept)
    if (group.parent !== null && passages.has(group.parent)) group.parent = passages.get(group.parent) ?? null;
  return kept;
}

/** These groups and all that is inside them. `groups` must be in the order that `connect` gives. */
export function withDescendants(groups: readonly GroupStatus[], ledgers: readonly string[]): GroupStatus[] {
  const names = new Set<string | null>();
  return groups.filter(
    ({ name, ledger, parent }) => (ledgers.includes(ledger) || names.has(parent)) && names.add(name),
  );
}

/** A group's parent, that one's parent, and so on. */
export function ancestorsOf(groups: readonly GroupStatus[], { parent }: GroupStatus): GroupStatus[] {
  const above: GroupStatus | undefined = groups.find(({ name }) => name === parent);
  return above ? [above, ...ancestorsOf(groups, above)] : [];
}

/** How many of these groups each one is inside, by its name. `groups` must be in the order that `connect` gives. */
export function depthsOf(groups: readonly GroupStatus[]): Map<string | null, number> {
  const depths = new Map<string | null, number>();
  for (const { name, parent } of groups) depths.set(name, (depths.get(parent) ?? -1) + 1);
  return depths;
}

/** A refusal counts in every group on its process's path. For display, this leaves it in the innermost alone. */
export function withRefusalsOnce(groups: readonly GroupStatus[]): GroupStatus[] {
  const key = (name: string | null, { pid, timeMs }: Refusal): string => `${pid}@${timeMs} ${name}`;
  const inChildren = new Set<string>(
    groups.flatMap(({ parent, cards }) => cards.flatMap((card) => card.lastRefusals.map((each) => key(parent, each)))),
  );
  return groups.map((group) => ({
    ...group,
    cards: group.cards.map((card) => ({
      ...card,
      lastRefusals: card.lastRefusals.filter((each) => !inChildren.has(key(group.name, each))),
    })),
  }));
}
