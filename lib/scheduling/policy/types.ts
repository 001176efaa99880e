// What the policy is given, and what it answers. Cards are UUIDs, and groups are the opaque ids of notices.

export interface QueueCard {
  uuid: string;
  /** Its size, less what the driver keeps for itself. */
  capacityBytes: number;
  freeBytes: number;
  /** Of the use that no notice accounts for, the part that is new, and so may be a dead process's. */
  returningBytes: number;
  /** False until the card has been watched for long enough to tell that part. */
  isSettled: boolean;
  isBad: boolean;
}

/**
 * The shim keeps a job's room in every state but `waiting`. One that is `keeping` lacks some of that room yet. One that
 * is `claiming` has been offered all of it, and starts if it is still there once everyone can see the claim.
 */
export type JobState = 'waiting' | 'keeping' | 'claiming' | 'running' | 'leaving';

export interface Job {
  id: string;
  uid: number;
  /** Outermost first, and ending with its own, which is also the id of its reserve. */
  groups: readonly string[];
  state: JobState;
  /** The greater goes first. */
  priority: number;
  isPreemptible: boolean;
  /** Its launcher does not answer, as when it is stopped. */
  isSilent: boolean;
  arrivalMs: number;
  /** When it first reached the head of the queue. */
  headMs: number | null;
  /** When it came into its state. */
  sinceMs: number;
  /** Its reserve on each card that it may take. */
  sizes: ReadonlyMap<string, number>;
  cardsWanted: number;
  held: readonly string[];
  /** Those of the groups above it. */
  limits: readonly { group: string; card: string; bytes: number }[];
}

/** One process's part of one card. */
export interface Use {
  uid: number;
  groups: readonly string[];
  card: string;
  usedBytes: number;
  /** The most that it may hold without asking. */
  leaseBytes: number;
  /** While it is allocating: when it will give back what it has not used, and the figures that this would leave. */
  settling: { dueMs: number; usedBytes: number; leaseBytes: number } | null;
  /** A reserve that its group's limit keeps it inside, whatever its lease. */
  cap: string | null;
  /** Managed memory, which the lease covers and the use does not. Of all processes', at most `unlistedBytes` is on the card. */
  managed?: { bytes: number; unlistedBytes: number };
}

export interface Snapshot {
  /** From before any of the rest was read. */
  nowMs: number;
  cards: readonly QueueCard[];
  jobs: readonly Job[];
  uses: readonly Use[];
}

/** What a launcher is to do next. */
export type Order =
  | { verb: 'claim' | 'keep'; job: string; cards: readonly string[] }
  | { verb: 'start' | 'drop' | 'head'; job: string }
  | { verb: 'leave'; job: string; forJob: string };

/**
 * What a job waits for: room on a `card`, under an ancestor's `limit` or in the enclosing `reserve`; its `turn`, since
 * the room is kept for another; room that is `coming`; or a `healthy` card. `never` is for what can't fit any more.
 */
export type Reason = 'card' | 'limit' | 'reserve' | 'turn' | 'coming' | 'healthy' | 'never';

export interface Wait {
  job: string;
  reason: Reason;
  /** The group whose limit or reserve holds it back. */
  group: string | null;
  /** The most that it could have now. */
  roomBytes: number;
}

export interface Decision {
  orders: Order[];
  /** Those that go on waiting, in the queue's order. */
  waits: Wait[];
  /** For each card where the end of unreserved use would let a job start, the least that must be freed. */
  lacks: Map<string, number>;
}
