// A machine for the pure policy to run. It keeps its own account of the cards, and throws when a promise is broken.
import { GiB } from '../../lib/core/sizes';
import { OutsideHistory } from '../../lib/scheduling/leader/outside';
import { decide } from '../../lib/scheduling/policy/decide';
import type { Decision, Job, Order, Snapshot } from '../../lib/scheduling/policy/types';
import { leasing, use, waiting } from './snapshots';

/** All in GiB. */
const CAPACITY: Record<string, number> = { a: 24, b: 24, c: 16 };
const CARDS = Object.keys(CAPACITY);
export const LIMITED_UID = 3;
export const LIMIT = 12;
export const STEP_MS = 2000;

interface Terms extends Pick<Job, 'uid' | 'priority' | 'isPreemptible' | 'cardsWanted'> {
  size: number;
  lastsMs: number;
}

interface Modelled {
  job: Job;
  size: number;
  lastsMs: number;
  used: number;
  endMs: number;
  resumesMs: number;
}

const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);
const hasStarted = ({ job }: Modelled) => job.state === 'running' || job.state === 'leaving';

export class Model {
  readonly counts = { started: 0, killedWaiting: 0, killed: 0, stopped: 0, preempted: 0, greedyTakes: 0, late: 0 };
  private nowMs = 0;
  private future: Modelled[] = [];
  private live: Modelled[] = [];
  private greedy: { card: string; size: number; endMs: number }[] = [];
  private late: typeof this.greedy = [];
  /** On each card, of a process of the limited user's that allocates and frees without a pause. */
  private readonly leases = new Map(CARDS.map((card) => [card, 0]));
  private readonly histories = new Map(CARDS.map((card) => [card, new OutsideHistory()]));

  constructor(
    private state: number,
    private readonly options = { hasMishaps: true, isGreedy: true },
  ) {}

  /** A whole number below this. */
  random(below: number): number {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * below);
  }

  submit(arrivalMs: number, given: Partial<Terms> = {}): Modelled {
    const uid = given.uid ?? this.random(4);
    const { size, lastsMs, ...terms }: Terms = {
      uid,
      size: 1 + this.random(uid === LIMITED_UID || this.random(8) > 0 ? 8 : 24),
      lastsMs: 10_000 + this.random(60_000),
      priority: this.random(3) - 1,
      isPreemptible: this.random(2) === 0,
      cardsWanted: this.random(10) === 0 ? 2 : 1,
      ...given,
    };
    const limits = uid === LIMITED_UID ? CARDS.map((card) => ({ group: `user${uid}`, card, bytes: LIMIT * GiB })) : [];
    const job = waiting(`j${this.future.length}`, size, { ...terms, arrivalMs, limits, inside: [`user${uid}`] });
    this.future.push({ job, size, lastsMs, used: 0, endMs: Infinity, resumesMs: 0 });
    return this.future.at(-1)!;
  }

  isIdle(): boolean {
    return this.future.length + this.live.length === 0;
  }

  runUntil(isDone: () => boolean, latestMs: number): void {
    for (; !isDone(); this.nowMs += STEP_MS) {
      if (this.nowMs > latestMs) throw new Error(`starved: ${this.live.map(({ job }) => `${job.id} ${job.state}`)}`);
      this.live.push(...this.future.filter(({ job }) => job.arrivalMs <= this.nowMs));
      this.future = this.future.filter(({ job }) => job.arrivalMs > this.nowMs);
      this.greedy = this.greedy.filter(({ endMs }) => endMs > this.nowMs);
      this.late = this.late.filter(({ endMs }) => endMs > this.nowMs);
      for (const card of CARDS) this.renewLease(card);
      for (const each of this.live) this.act(each);
      for (let rounds = 0; this.lead(); rounds++) if (rounds > 50) throw new Error('the orders never settle');
    }
  }

  private on(card: string): Modelled[] {
    return this.live.filter(({ job }) => job.held.includes(card));
  }

  private sizeOn(card: string, blocks: typeof this.greedy): number {
    return sum(blocks.map((block) => (block.card === card ? block.size : 0)));
  }

  private free(card: string): number {
    return (
      CAPACITY[card]! - sum(this.on(card).map(({ used }) => used)) - this.sizeOn(card, [...this.greedy, ...this.late])
    );
  }

  private act(each: Modelled): void {
    const { job } = each;
    job.isSilent = each.resumesMs > this.nowMs;
    if (this.options.hasMishaps && this.random(400) === 0) {
      this.counts[hasStarted(each) ? 'killed' : 'killedWaiting']++;
      this.end(each);
    } else if (this.options.hasMishaps && this.random(300) === 0) {
      this.counts.stopped++;
      each.resumesMs = this.nowMs + this.random(100_000);
    } else if (job.isSilent || !hasStarted(each)) {
      return;
    } else if (this.nowMs >= each.endMs) {
      this.end(each);
    } else {
      each.used = this.random(2) ? each.size : this.random(each.size);
      if (job.held.some((card) => this.free(card) < this.leases.get(card)!))
        throw new Error(`an allocation within ${job.id}'s reserve failed`);
    }
  }

  private end(each: Modelled): void {
    this.live = this.live.filter((other) => other !== each);
    if (each.used === 0 || this.random(3) > 0) return;
    this.counts.late++;
    for (const card of each.job.held)
      this.late.push({ card, size: each.used, endMs: this.nowMs + 1 + this.random(2000) });
  }

  private unreserved(card: string): number {
    return this.free(card) - sum(this.on(card).map((each) => each.size - each.used));
  }

  private renewLease(card: string): void {
    const inLimit = LIMIT - sum(this.on(card).map(({ job, size }) => (job.uid === LIMITED_UID ? size : 0)));
    this.leases.set(card, Math.max(0, Math.min(this.unreserved(card), inLimit)) / 16);
  }

  /** A job with no reserve takes all that the shim would let it. */
  private grab(): void {
    const card = CARDS[this.random(CARDS.length)]!;
    const size = Math.floor(this.unreserved(card) - this.leases.get(card)!);
    if (size <= 0) return;
    this.counts.greedyTakes++;
    this.greedy.push({ card, size, endMs: this.nowMs + this.random(20_000) });
  }

  private snapshot(): Snapshot {
    const { nowMs } = this;
    const cards = CARDS.map((uuid) => ({
      uuid,
      capacityBytes: CAPACITY[uuid]! * GiB,
      freeBytes: this.free(uuid) * GiB,
      isBad: false,
      ...this.histories.get(uuid)!.add(this.sizeOn(uuid, this.late) * GiB, nowMs),
    }));
    const uses = [
      ...this.live.flatMap(({ job, used }) =>
        job.held.map((card) => use(card, used, [...job.groups], { uid: job.uid })),
      ),
      ...this.greedy.map(({ card, size }) => use(card, size)),
      ...CARDS.map((card) => leasing(use(card, 0, [`user${LIMITED_UID}`]), this.leases.get(card)!, nowMs)),
    ];
    return { nowMs, cards, jobs: this.live.map(({ job }) => ({ ...job })), uses };
  }

  /** One pass. A neighbour may take room between the reading and the orders. False if there were none. */
  private lead(): boolean {
    const decision = decide(this.snapshot());
    this.checkVictims(decision);
    if (this.options.isGreedy && this.random(8) === 0) this.grab();
    for (const order of decision.orders) this.obey(order);
    return decision.orders.length > 0;
  }

  private find(id: string): Modelled {
    return this.live.find(({ job }) => job.id === id)!;
  }

  private obey(order: Order): void {
    const each = this.find(order.job);
    const become = (state: Job['state'], held = each.job.held) =>
      Object.assign(each.job, { state, held, sinceMs: this.nowMs });
    if (order.verb === 'head') each.job.headMs = this.nowMs;
    if (order.verb === 'drop') become('waiting', []);
    if (order.verb === 'keep' || order.verb === 'claim')
      become(order.verb === 'keep' ? 'keeping' : 'claiming', order.cards);
    if (order.verb === 'leave') {
      if (!each.job.isPreemptible || each.job.priority >= this.find(order.forJob).job.priority)
        throw new Error(`${order.job} may not be preempted`);
      this.counts.preempted++;
      become('leaving');
      each.endMs = Math.min(each.endMs, this.nowMs + this.random(30_000));
    }
    if (order.verb === 'start') {
      this.counts.started++;
      become('running');
      each.endMs = this.nowMs + each.lastsMs;
      if (each.job.held.length !== each.job.cardsWanted) throw new Error(`${order.job} got only some of its cards`);
      for (const card of each.job.held) {
        const limited = this.on(card).filter((other) => hasStarted(other) && other.job.uid === LIMITED_UID);
        if (sum(limited.map(({ size }) => size)) + this.leases.get(card)! > LIMIT)
          throw new Error(`${order.job} passed its user's limit`);
      }
    }
  }

  /** Were any one victim spared, the job would lack room, once those ahead of it had theirs. */
  private checkVictims({ orders, waits }: Decision): void {
    for (const order of orders) {
      if (order.verb !== 'leave') continue;
      const { job, size } = this.find(order.forJob);
      const ahead = waits.slice(
        0,
        waits.findIndex((wait) => wait.job === job.id),
      );
      const keeps = (id: string) =>
        this.find(id).job.state === 'keeping' || orders.some((other) => other.verb === 'keep' && other.job === id);
      const owed = ahead
        .filter((wait) => wait.reason === 'coming' || this.find(wait.job).job.headMs !== null || keeps(wait.job))
        .map((wait) => this.find(wait.job));
      const starting = this.live.filter(
        (each) =>
          !hasStarted(each) &&
          !each.job.isSilent &&
          each.job.priority >= job.priority &&
          !waits.some((wait) => wait.job === each.job.id),
      );
      const goes = ({ job: { id, state, isSilent } }: Modelled) =>
        (state === 'leaving' && !isSilent) ||
        (id !== order.job &&
          orders.some((other) => other.verb === 'leave' && other.job === id && other.forJob === job.id));
      const fits = (card: string) => {
        const staying = [...this.on(card).filter((each) => hasStarted(each) && !goes(each)), ...owed, ...starting];
        const own = staying.filter((each) => each.job.uid === LIMITED_UID && job.uid === LIMITED_UID);
        const left = CAPACITY[card]! - this.sizeOn(card, this.greedy) - sum(staying.map((each) => each.size));
        return left >= size && (own.length === 0 || LIMIT - sum(own.map((each) => each.size)) >= size);
      };
      if (job.held.every(fits)) throw new Error(`${order.job} was preempted, though ${job.id} did not need it`);
    }
  }
}
