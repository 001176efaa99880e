import type { Card, CardFigures, LedgerProcess, LimitSource, Priority } from '../../core/addon';
import type { LostCard } from '../../core/cards';
import type { Container } from '../../core/containers';
import type { TargetOptions } from '../../core/target';

/** Picks a group. With none of these, it is the one that a process started here would join. */
export interface GroupOptions extends TargetOptions {
  group?: string;
  /** The path of a ledger. */
  ledger?: string;
  /** On a HAMi node: `[NAMESPACE/]NAME[:CONTAINER]`, or the pod's UID in place of its name. */
  pod?: string;
  /** Under a vgpu.conf: all of this user's processes, by name or number. */
  user?: string | number;
  /** On its host: a running container's name, or the start of its ID. */
  container?: string;
}

/**
 * `private` is the group of one `run --memory`. `environment` has the processes that bring the same limits in their
 * variables. `path` is known only by its ledger.
 */
export type GroupKind = 'default' | 'named' | 'private' | 'all-users' | 'pod' | 'path' | 'user' | 'environment';

export interface Pod {
  uid: string;
  container: string;
  /** These two are null where the kubelet's log folder does not tell. */
  namespace: string | null;
  name: string | null;
}

export interface Group {
  /** Unique within a listing. Like a process's `command`, it may hold any text. */
  name: string;
  kind: GroupKind;
  ledger: string;
  /** Only as seen from a HAMi node. */
  pod?: Pod;
  /** Only in a view of the whole machine: the other user whose group it is. */
  user?: string;
  /** Only as seen from its host. */
  container?: Container;
}

export interface Limits {
  /** Null: unlimited, or a percentage of a card whose size is not known. Zero: the card is denied. */
  memoryLimitBytes: number | null;
  /** The limit as `set-limit` would read it, such as `50%`; null if none was given. */
  memoryLimit: string | null;
  /** Null: unlimited. */
  computeLimitPercent: number | null;
  /** Whether the compute limit holds even while the group has the card to itself. */
  computeStrict: boolean;
}

/** A group's part of one card. */
export interface GroupCard extends Limits, CardFigures {
  memorySource: LimitSource | null;
  computeSource: LimitSource | null;
  /** Of this group and those above it, the one with the least room under its memory limit; and that room. */
  memoryBoundBy: string | null;
  memoryRoomBytes: number | null;
  /** Of the same, the one with the lowest compute limit. */
  computeBoundBy: string | null;
}

export interface GroupProcess extends LedgerProcess {
  /** The innermost of its groups. */
  group: string;
}

export interface GroupStatus extends Group {
  /** The name of the group that it is inside. */
  parent: string | null;
  /** Its own; null if it has none. */
  priority: Priority | null;
  prioritySource: LimitSource | null;
  /** What its processes get: the lowest that is set here or above, or else `normal`. */
  effectivePriority: Priority;
  /** Its figures include its descendants'. */
  cards: GroupCard[];
  /** The live ones, with those of its descendants. A group with none is idle. */
  processes: GroupProcess[];
}

export interface UnreadableGroup extends Group {
  error: string;
}

export interface GroupListing {
  /** Each comes before its descendants. */
  groups: GroupStatus[];
  /** A ledger that cannot be read costs only its own group. */
  unreadable: UnreadableGroup[];
}

/** Where the groups of one machine learn of each other. */
export interface MachineFolder {
  /** Null if the settings name none that could be used. */
  path: string | null;
  /** Why a process started here could not use it. */
  error: string | null;
}

export interface Status extends GroupListing {
  cards: Card[];
  lostCards: LostCard[];
  /** Why there are no `cards`, if the driver could not be asked. */
  driverError: string | null;
  machineFolder: MachineFolder;
}
