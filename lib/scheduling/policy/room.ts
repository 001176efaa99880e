// One card's room, as one pass over the queue hands it out.
import { MiB } from '../../core/sizes';
import { Amounts, type Books, type Bound, WHOLE_CARD } from './books';
import type { Job } from './types';

/** The driver's own bytes for each process are in nobody's figure, so a full card looks a little overbooked. */
export const SLACK_BYTES: number = 64 * MiB;

/** What one job would take of one card. */
export interface Option {
  room: Room;
  card: string;
  bytes: number;
  bounds: Bound[];
  pools: string[];
}

export class Room {
  /** Given to the jobs that start, and kept for some that can't yet. */
  private readonly given: Amounts = new Amounts();
  private readonly kept: Amounts = new Amounts();
  /** Held by jobs that are leaving, or not yet returned by the driver. */
  private readonly coming: Amounts = new Amounts();
  /** The pools that a job further ahead waits for. */
  private readonly awaited: Set<string> = new Set();

  /**
   * `lapsedBooks` are the same with no leases at all, which is the most that can be hoped for. `settledBooks` have what
   * the processes that are allocating say that they need.
   */
  constructor(
    readonly books: Books,
    readonly lapsedBooks: Books,
    readonly settledBooks: Books,
  ) {
    this.coming.add([WHOLE_CARD], Math.min(books.card.returningBytes, books.outsideBytes));
  }

  /** Undefined if the job may not take this card, or could not fit even if it were alone there. */
  optionFor(job: Job): Option | undefined {
    const { books } = this;
    const bytes: number | undefined = job.sizes.get(books.card.uuid);
    if (bytes === undefined) return undefined;
    const bounds: Bound[] = books.boundsOf(job);
    if (bounds.some((bound) => bound.bytes < bytes)) return undefined;
    return { room: this, card: books.card.uuid, bytes, bounds, pools: books.poolsOf(job) };
  }

  /** Whoever it is kept for. */
  present(bound: Bound): number {
    return this.books.roomIn(bound) - this.given.of(bound.pool);
  }

  /** Once all that is coming has come, and those further ahead have had theirs. */
  soon(bound: Bound): number {
    return this.present(bound) + this.coming.of(bound.pool) - this.kept.of(bound.pool);
  }

  now(bound: Bound): number {
    // A reserve's own room is not really there while a dead process's memory is still on the card.
    if (bound.kind === 'reserve' && this.books.cardRoom < -SLACK_BYTES) return 0;
    return Math.min(this.present(bound), this.soon(bound));
  }

  /** Now, but for what is leased and about to be given back. */
  settled(bound: Bound): number {
    return this.now(bound) + this.settledBooks.roomIn(bound) - this.books.roomIn(bound);
  }

  /** If nothing but reserves were in the way. */
  besideReserves({ pool, bytes }: Bound): number {
    return bytes - this.books.reserved.of(pool) - this.given.of(pool);
  }

  /** What a program outside the shim has held for some time. Keeping room has no hold on that. */
  lastingOutside({ kind }: Bound): number {
    return kind === 'card' ? Math.max(0, this.books.outsideBytes - this.books.card.returningBytes) : 0;
  }

  give({ pools, bytes }: Option): void {
    this.given.add(pools, bytes);
  }

  keep(pools: readonly string[], bytes: number): void {
    this.kept.add(pools, bytes);
  }

  expectEnd(job: Job): void {
    this.coming.add(this.books.poolsOf(job), this.books.heldBy(job));
  }

  /** True for the first job to wait for any of these. */
  await(bounds: readonly Bound[]): boolean {
    const before: number = this.awaited.size;
    for (const { pool } of bounds) this.awaited.add(pool);
    return this.awaited.size > before;
  }
}

type Measure = 'present' | 'now' | 'soon' | 'settled' | 'besideReserves';

/** The least room that any of an option's bounds has, by one of Room's measures. */
export function roomFor({ room, bounds }: Option, measure: Measure): number {
  let least: number = Infinity;
  for (const bound of bounds) least = Math.min(least, room[measure](bound));
  return least;
}
