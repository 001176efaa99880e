import type { Card, CardFigures, LedgerProcess, LimitSource } from '../../core/addon';
import type { TargetOptions } from '../../core/target';

export type { LimitSource, MemoryKind, ProcessCard, Refusal, Usage } from '../../core/addon';

/** Picks a group. With none of `group`, `ledger` and `pod`, it is the one that a process started here would join. */
export interface GroupOptions extends TargetOptions {
  group?: string;
  /** The path of a ledger. */
  ledger?: string;
  /** On a HAMi node: `[NAMESPACE/]NAME[:CONTAINER]`, or the pod's UID in place of its name. */
  pod?: string;
}

/** `private` is the group of one `run --memory`; `path` is known only by its ledger. */
export type GroupKind = 'default' | 'named' | 'private' | 'all-users' | 'pod' | 'path';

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
  /** The lower limits that the pod's environment, or the caller's, holds each new process to; null if none. */
  environmentCap: Limits | null;
}

export interface GroupProcess extends Omit<LedgerProcess, 'own'> {
  /** The lower limits that its own environment holds it to; null if the group's are all that apply. */
  cap: Limits | null;
}

export interface GroupStatus extends Group {
  cards: GroupCard[];
  /** The live ones. A group with none is idle. */
  processes: GroupProcess[];
}

export interface UnreadableGroup extends Group {
  error: string;
}

export interface GroupListing {
  groups: GroupStatus[];
  /** A ledger that cannot be read costs only its own group. */
  unreadable: UnreadableGroup[];
}

export interface Status extends GroupListing {
  cards: Card[];
  /** Why there are no `cards`, if the driver could not be asked. */
  driverError: string | null;
}
