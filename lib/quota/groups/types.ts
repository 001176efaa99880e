import type { Card } from '../../core/cards/types';
import type { TargetOptions } from '../../core/target';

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

export type LimitSource = 'set-limit' | 'vgpu.conf' | 'environment';

export type MemoryKind = 'linear' | 'managed' | 'pool' | 'virtual' | 'array' | 'graph' | 'vulkan' | 'overhead';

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

export interface Usage {
  /** Calls in flight included, so it may exceed the sum of the kinds. */
  usedBytes: number;
  kindBytes: Record<MemoryKind, number>;
}

export interface Refusal {
  /** Milliseconds since 1970. */
  timeMs: number;
  pid: number;
  kind: MemoryKind;
  requestedBytes: number;
  /** What the group held at the time. */
  usedBytes: number;
}

/** A group's part of one card. */
export interface GroupCard extends Limits, Usage {
  uuid: string;
  /** The whole card's size; null until it is known. */
  cardBytes: number | null;
  memorySource: LimitSource | null;
  computeSource: LimitSource | null;
  /** The share of the card's time used in about the last second. Null if unknown: it is measured only under a limit. */
  computeUsedPercent: number | null;
  /** How long the compute limit has held launches back, summed over threads. */
  computeHeldMs: number;
  /** The lower limits that the pod's environment, or the caller's, holds each new process to; null if none. */
  environmentCap: Limits | null;
  /** Since the group was last idle. */
  peakBytes: number;
  /** Allocations that the limit refused. */
  refusals: number;
  /** The driver's own out-of-memory answers. */
  driverOutOfMemory: number;
  /** Repeated or wild frees. */
  badFrees: number;
  /** Processes that have ever used the card. */
  users: number;
  /** Newest first. */
  lastRefusals: Refusal[];
}

/** A process's part of one card. */
export interface ProcessCard extends Usage {
  uuid: string;
  /** Its overhead is an estimate, because NVML does not show this process. */
  overheadEstimated: boolean;
}

export interface GroupProcess {
  /** In the process's own PID namespace. */
  pid: number;
  command: string;
  /** Milliseconds since 1970. */
  joinedMs: number;
  /** The lower limits that its own environment holds it to; null if the group's are all that apply. */
  cap: Limits | null;
  cards: ProcessCard[];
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
