// Who starts, where, and who is asked to leave.
import { Books, type Bound, WHOLE_CARD } from './books';
import { inTurn, isOverdue, PASSING_MS } from './order';
import { findPreemption, type Preemption } from './preemption';
import { type Option, Room, roomFor } from './room';
import type { Decision, Job, Reason, Snapshot, Use } from './types';

/** A launcher obeys an order only for this long after its snapshot. */
export const ORDER_LIFE_MS = 1000;

/** A process that is later than this to give back its lease may be stopped, and no room is kept in hope of it. */
const SETTLING_LATE_MS = 100;

function onceSettled(use: Use, nowMs: number): Use {
  const { settling } = use;
  if (!settling || nowMs > settling.dueMs + SETTLING_LATE_MS) return use;
  return { ...use, usedBytes: settling.usedBytes, leaseBytes: settling.leaseBytes };
}

const hasStarted = ({ state }: Job): boolean => state === 'running' || state === 'leaving';

const holdsJust = ({ held }: Job, options: readonly Option[]): boolean =>
  held.length === options.length && options.every(({ card }) => held.includes(card));

/** The cards that a job holds come first, so that a choice does not flap. */
function ranked(job: Job, options: readonly Option[], cost: (option: Option) => number): Option[] {
  const isNew = ({ card }: Option): number => Number(!job.held.includes(card));
  return options.length < 2 ? [...options] : options.toSorted((a, b) => isNew(a) - isNew(b) || cost(a) - cost(b));
}

const lacking = ({ room, bounds, bytes }: Option): Bound[] => bounds.filter((bound) => room.now(bound) < bytes);
const lackingLimits = (option: Option): Bound[] => lacking(option).filter(({ kind }) => kind === 'limit');

/** One pass over the queue. */
class Pass {
  readonly decision: Decision = { orders: [], waits: [], lacks: new Map() };
  private readonly started: Job[];
  private readonly rooms: Room[];
  private readonly holdings = new Map<number, number>();
  private preemptible: Job[];

  constructor(private readonly snapshot: Snapshot) {
    const { cards, jobs, uses } = snapshot;
    this.started = jobs.filter(hasStarted);
    const lapsed: Use[] = uses.map((use) => ({ ...use, leaseBytes: 0 }));
    const settled: Use[] = uses.map((use) => onceSettled(use, snapshot.nowMs));
    this.rooms = cards.map((card) => {
      const booksWith = (given: readonly Use[]): Books => new Books(card, this.started, given);
      return new Room(booksWith(uses), booksWith(lapsed), booksWith(settled));
    });
    this.preemptible = jobs.filter((job) => job.state === 'running' && job.isPreemptible && !job.isSilent);
    for (const job of jobs) if (job.state === 'leaving' && !job.isSilent) this.expectEnd(job);
    for (const uid of new Set(jobs.filter((job) => !hasStarted(job)).map((job) => job.uid))) {
      const [own, used] = [this.started.filter((job) => job.uid === uid), uses.filter((use) => use.uid === uid)];
      for (const card of cards) this.addHolding(uid, new Books(card, own, used).load.of(WHOLE_CARD));
    }
  }

  run(): Decision {
    const { jobs, nowMs } = this.snapshot;
    const waiting: Job[] = jobs.filter((job) => !hasStarted(job) && !job.isSilent);
    for (const job of inTurn(waiting, this.holdings, nowMs)) {
      const possible: Option[] = this.rooms.flatMap((room) => room.optionFor(job) ?? []);
      const options: Option[] = possible.filter(({ room }) => !room.books.card.isBad);
      const ready: Option[] = options.filter((option) => roomFor(option, 'now') >= option.bytes);
      if (ready.length >= job.cardsWanted) this.admit(job, ready);
      else if (options.length >= job.cardsWanted) this.delay(job, options);
      else {
        this.hold(job, []);
        const reason: Reason = possible.length < job.cardsWanted ? 'never' : 'healthy';
        this.decision.waits.push({ job: job.id, reason, group: null, roomBytes: 0 });
      }
    }
    return this.decision;
  }

  private addHolding(uid: number, bytes: number): void {
    this.holdings.set(uid, (this.holdings.get(uid) ?? 0) + bytes);
  }

  private expectEnd(job: Job): void {
    for (const room of this.rooms) room.expectEnd(job);
  }

  /** On the cards that fit most tightly, which leaves the larger gaps for larger jobs. */
  private admit(job: Job, ready: readonly Option[]): void {
    const spare = ({ room, bounds, bytes }: Option): number => room.now(bounds[0] as Bound) - bytes;
    const options: Option[] = ranked(job, ready, spare).slice(0, job.cardsWanted);
    for (const option of options) {
      option.room.give(option);
      if (option.pools[0] === WHOLE_CARD) this.addHolding(job.uid, option.bytes);
    }
    if (job.state !== 'claiming' || !holdsJust(job, options))
      this.decision.orders.push({ verb: 'claim', job: job.id, cards: options.map(({ card }) => card) });
    else if (options.every((option) => this.fitsBesideClaims(job, option)))
      this.decision.orders.push({ verb: 'start', job: job.id });
  }

  /**
   * Another leader may have told any other claimant to start. Of two claims, each made before it was judged, one at
   * least sees the other. A silent claimant counts until an order given in ignorance of this claim has lapsed.
   */
  private fitsBesideClaims(job: Job, { room, bounds, bytes }: Option): boolean {
    const { jobs, uses, nowMs } = this.snapshot;
    const hasLapsed: boolean = nowMs > job.sinceMs + ORDER_LIFE_MS;
    const rivals: Job[] = jobs.filter(
      (other) => other !== job && other.state === 'claiming' && !(other.isSilent && hasLapsed),
    );
    const books = new Books(room.books.card, [...this.started, ...rivals], uses);
    return bounds.every((bound) => books.roomIn(bound) >= bytes);
  }

  private delay(job: Job, options: readonly Option[]): void {
    const roomiest: Option[] = ranked(job, options, (option) => option.bytes - roomFor(option, 'soon'));
    const withinLimits: Option[] = roomiest.filter((option) => lackingLimits(option).length === 0);
    const isHeldByLimit: boolean = withinLimits.length < job.cardsWanted;
    const preemption: Preemption | undefined = findPreemption(job, roomiest, this.preemptible, this.snapshot.nowMs);
    this.explain(job, isHeldByLimit ? options : withinLimits, preemption !== undefined);
    this.noteLacks(options);

    const heads: boolean[] = isHeldByLimit
      ? options.map((option) => option.room.await(lackingLimits(option)))
      : withinLimits.map((option) => option.room.await(lacking(option)));
    if (job.headMs === null && heads.includes(true)) this.decision.orders.push({ verb: 'head', job: job.id });

    const leased: Option[] = roomiest.filter((option) => roomFor(option, 'settled') >= option.bytes);
    if (leased.length >= job.cardsWanted && !preemption?.victims.length) this.keepFromLeases(job, leased);
    else if (preemption) this.makeRoom(job, preemption);
    else if (!isOverdue(job, this.snapshot.nowMs)) this.hold(job, []);
    else if (!isHeldByLimit) this.keepRoom(job, withinLimits);
    else {
      // Its siblings wait for it, and nobody else does.
      for (const { room, pools, bytes } of this.keptCards(job, roomiest)) room.keep(pools.slice(1), bytes);
      this.hold(job, []);
    }
  }

  /** A process that allocates without a pause renews its lease at once, out of whatever room is not kept. */
  private keepFromLeases(job: Job, leased: readonly Option[]): void {
    const options: Option[] = leased.slice(0, job.cardsWanted);
    for (const { room, pools, bytes } of options) room.keep(pools, bytes);
    this.hold(job, options);
  }

  /** Nobody leaves until the shim keeps the room, or a neighbour might take it, and more would have to leave. */
  private makeRoom(job: Job, { options, victims }: Preemption): void {
    const isKeeping: boolean = job.state === 'keeping' && holdsJust(job, options);
    const isSettled: boolean = options.every(({ room }) => room.books.card.isSettled);
    for (const { room, pools, bytes } of options) room.keep(pools, bytes);
    for (const victim of victims) {
      this.expectEnd(victim);
      if (isKeeping && isSettled) this.decision.orders.push({ verb: 'leave', job: victim.id, forJob: job.id });
    }
    this.preemptible = this.preemptible.filter((each) => !victims.includes(each));
    const othersLeave: boolean = this.started.some(
      ({ state, held }) => state === 'leaving' && options.some(({ card }) => held.includes(card)),
    );
    // A claim that a neighbour's passing lease has put off must not lose the room that others left for it.
    const isOwed: boolean = job.state !== 'waiting' || isOverdue(job, this.snapshot.nowMs);
    this.hold(job, victims.length > 0 || othersLeave || isOwed ? options : []);
  }

  /** One card more for each further minute, since the jobs on the first may never end. */
  private keptCards(job: Job, roomiest: readonly Option[]): Option[] {
    const minutes: number = Math.floor((this.snapshot.nowMs - (job.headMs as number)) / PASSING_MS);
    return roomiest.slice(0, job.cardsWanted + minutes - 1);
  }

  /** From the queue; and from jobs without a reserve too, but only once it is they that are in the way. */
  private keepRoom(job: Job, roomiest: readonly Option[]): void {
    const fits = ({ room, bounds, bytes }: Option, measure: (bound: Bound) => number): boolean =>
      bounds.every((bound) => measure(bound) - room.lastingOutside(bound) >= bytes);
    const reachable: Option[] = roomiest.filter((option) => fits(option, (bound) => bound.bytes));
    const kept: Option[] = reachable.length < job.cardsWanted ? [] : this.keptCards(job, reachable);
    const unreserved: Option[] = kept.filter((option) => fits(option, (bound) => option.room.besideReserves(bound)));
    for (const { room, pools, bytes } of kept) room.keep(pools, bytes);
    this.hold(job, unreserved.length < job.cardsWanted ? [] : unreserved.slice(0, job.cardsWanted));
  }

  /** Has the shim keep these for a job that goes on waiting. */
  private hold(job: Job, options: readonly Option[]): void {
    if (options.length === 0) {
      if (job.state !== 'waiting') this.decision.orders.push({ verb: 'drop', job: job.id });
    } else if (job.state !== 'keeping' || !holdsJust(job, options)) {
      this.decision.orders.push({ verb: 'keep', job: job.id, cards: options.map(({ card }) => card) });
    }
  }

  /** By the last of the cards that it needs, taking the best first. */
  private explain(job: Job, options: readonly Option[], isComing: boolean): void {
    const shortfall = (option: Option): number => option.bytes - roomFor(option, 'present');
    const option = options.toSorted((a, b) => shortfall(a) - shortfall(b))[job.cardsWanted - 1] as Option;
    const bound: Bound | undefined = option.bounds.findLast((each) => option.room.present(each) < option.bytes);
    this.decision.waits.push({
      job: job.id,
      reason: isComing ? 'coming' : (bound?.kind ?? 'turn'),
      group: bound?.pool || null,
      roomBytes: Math.max(0, roomFor(option, 'present')),
    });
  }

  private noteLacks(options: readonly Option[]): void {
    const { lacks } = this.decision;
    for (const option of options) {
      if (roomFor(option, 'besideReserves') < option.bytes || roomFor(option, 'now') >= option.bytes) continue;
      const bytes: number = Math.max(1, option.bytes - roomFor(option, 'present'));
      lacks.set(option.card, Math.min(bytes, lacks.get(option.card) ?? Infinity));
    }
  }
}

/** The queue's whole policy. It reads no clock and no file, and the order of jobs and uses does not matter. */
export function decide(snapshot: Snapshot): Decision {
  return new Pass(snapshot).run();
}
