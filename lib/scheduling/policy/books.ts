// What is spoken for in each pool of memory. A pool is a whole card, or a group's limit or reserve on one card.
import type { Job, QueueCard, Use } from './types';

/** In place of a group's id. */
export const WHOLE_CARD = '';

/** Bytes for each pool of one card. */
export class Amounts extends Map<string, number> {
  of(pool: string): number {
    return this.get(pool) ?? 0;
  }

  add(pools: readonly string[], bytes: number): void {
    for (const pool of pools) this.set(pool, this.of(pool) + bytes);
  }
}

const ownGroup = (job: Job): string => job.groups.at(-1) as string;

/** The card's use that no notice accounts for. */
export function outsideBytes(
  card: Pick<QueueCard, 'uuid' | 'capacityBytes' | 'freeBytes'>,
  uses: readonly Use[],
): number {
  let [published, managedBytes, unlistedBytes] = [0, 0, Infinity];
  for (const { card: uuid, usedBytes, leaseBytes, managed } of uses) {
    if (uuid !== card.uuid) continue;
    published += usedBytes;
    if (!managed) continue;
    managedBytes += Math.min(managed.bytes, Math.max(0, leaseBytes - usedBytes));
    unlistedBytes = Math.min(unlistedBytes, managed.unlistedBytes);
  }
  return Math.max(0, card.capacityBytes - card.freeBytes - published - Math.min(managedBytes, unlistedBytes));
}

/** A pool that a job must fit in. */
export interface Bound {
  pool: string;
  kind: 'card' | 'limit' | 'reserve';
  bytes: number;
}

/** One card's books, with `holders` for its reserves. */
export class Books {
  /** Reserves in full, and whatever is used or leased beyond them. */
  readonly load: Amounts = new Amounts();
  /** The reserves alone. */
  readonly reserved: Amounts = new Amounts();
  readonly outsideBytes: number;
  private readonly reserves: Map<string, Job>;
  private readonly capped: Set<string | null>;

  constructor(
    readonly card: QueueCard,
    holders: readonly Job[],
    uses: readonly Use[],
  ) {
    const here: Job[] = holders.filter(({ held }) => held.includes(card.uuid));
    this.reserves = new Map(here.map((job) => [ownGroup(job), job]));
    for (const use of uses)
      if (use.card === card.uuid) this.load.add(this.poolsInside(use.groups), Math.max(use.usedBytes, use.leaseBytes));
    this.capped = new Set(uses.map((use) => (use.card === card.uuid ? use.cap : null)));
    this.outsideBytes = outsideBytes(card, uses);
    // Innermost first, so that each knows all that is inside it.
    for (const job of [...this.reserves.values()].sort((a, b) => b.groups.length - a.groups.length)) {
      this.load.add(this.poolsOf(job), this.heldBy(job));
      this.reserved.add(this.poolsOf(job), this.sizeOf(job));
    }
  }

  sizeOf(job: Job): number {
    return job.sizes.get(this.card.uuid) ?? 0;
  }

  /** What its end would give back. */
  heldBy(job: Job): number {
    if (!job.held.includes(this.card.uuid)) return 0;
    return Math.max(this.sizeOf(job), this.capped.has(ownGroup(job)) ? 0 : this.load.of(ownGroup(job)));
  }

  /** Those that a job's reserve counts against, outermost first. */
  poolsOf(job: Job): string[] {
    return this.poolsInside(job.groups.slice(0, -1));
  }

  /** The card or the enclosing reserve, and then the limits between that and the job. */
  boundsOf(job: Job): Bound[] {
    const [pool = WHOLE_CARD, ...inner] = this.poolsOf(job);
    const enclosing: Job | undefined = this.reserves.get(pool);
    const limits = job.limits.filter(({ group, card }) => card === this.card.uuid && inner.includes(group));
    return [
      enclosing
        ? { pool, kind: 'reserve', bytes: this.sizeOf(enclosing) }
        : { pool, kind: 'card', bytes: this.card.capacityBytes },
      ...limits.map(({ group, bytes }): Bound => ({ pool: group, kind: 'limit', bytes })),
    ];
  }

  roomIn({ pool, kind, bytes }: Bound): number {
    return bytes - this.load.of(pool) - (kind === 'card' ? this.outsideBytes : 0);
  }

  /** Below zero if more is promised than the card has free. */
  get cardRoom(): number {
    return this.roomIn({ pool: WHOLE_CARD, kind: 'card', bytes: this.card.capacityBytes });
  }

  /** What is inside a reserve counts no further out: the reserve stands for it there. */
  private poolsInside(groups: readonly string[]): string[] {
    const innermost: number = groups.findLastIndex((group) => this.reserves.has(group));
    return innermost < 0 ? [WHOLE_CARD, ...groups] : groups.slice(innermost);
  }
}
