// A group of workload processes, and the rounds that try its limit.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatSize } from '../../../core/text';
import type { Command } from '../../../harness/peers';
import type { Judge } from './judge';
import type { Allocator, ChurnCard } from './types';
import { Finding, Worker } from './worker';

export const PAGE: number = 2 * 2 ** 20;

export interface CardPlan extends ChurnCard {
  index: number;
  /** How far a real driver's own bookkeeping may move its figure. Zero on the simulator. */
  slackBytes: number;
}

export interface Plan {
  seed: number;
  threads: number;
  allocators: Allocator[];
  roomBytes: number;
  disturb: boolean;
  timeoutMs: number;
  /** One for each process. */
  places: CardPlan[];
  command(card: CardPlan, seed: number): Command;
}

interface Rank {
  card: CardPlan;
  worker?: Worker;
}

const BLOWS_PER_ROUND = 3;
/** `HOLDINGS` in the workload. */
const BLOCKS_PER_THREAD = 8;

const wholePages = (bytes: number): number => Math.floor(bytes / PAGE) * PAGE;
const size = (bytes: number): string => `${formatSize(bytes)} (${bytes} bytes)`;

/** The largest block that a thread asks for, when so many threads share a card's room. */
function largestBlock(roomBytes: number, threads: number): number {
  return Math.max(wholePages(2 * Math.min(roomBytes / threads, 128 * PAGE)), 4 * PAGE);
}

/** The most that a card's threads can hold in the rounds whose costs are exact, if nothing is refused. */
export function mostAskedBytes(roomBytes: number, threads: number): number {
  return Math.max(roomBytes, threads * BLOCKS_PER_THREAD * largestBlock(roomBytes, threads));
}

export class Crew {
  kills: number = 0;
  stops: number = 0;
  /** The dead too. */
  readonly workers: Worker[] = [];
  readonly cards: CardPlan[];
  private readonly plan: Plan;
  private readonly judge: Judge;
  private readonly ranks: Rank[];
  private picks: number = 0;
  private closed: boolean = false;

  constructor(plan: Plan, judge: Judge) {
    this.plan = plan;
    this.judge = judge;
    this.ranks = plan.places.map((card) => ({ card }));
    this.cards = [...new Set(plan.places)];
  }

  /** The first on each card starts alone, so that a shim can learn what a context costs. */
  async muster(): Promise<void> {
    const missing = (): Rank[] => this.ranks.filter((rank) => !rank.worker);
    await Promise.all(
      missing()
        .filter((rank) => this.on(rank.card)[0] === rank)
        .map((rank) => this.start(rank)),
    );
    await Promise.all(missing().map((rank) => this.start(rank)));
  }

  /** Together they ask for far more than there is. Whole pages have an exact cost, so no instant may pass the limit. */
  async overAsk(mode: 'pages' | 'scramble'): Promise<void> {
    const peak = mode === 'pages' ? this.judge.watchPeak() : (): number => 0;
    // What pools keep has no bound, so beside them a GPU might not have room for managed memory.
    const word = mode === 'scramble' && !this.judge.exact ? 'mix' : mode;
    const order = (card: CardPlan): string =>
      `${word} ${largestBlock(this.plan.roomBytes, this.on(card).length * this.plan.threads)}`;
    for (let blow = 0; blow < BLOWS_PER_ROUND; blow++) {
      await this.tell(order);
      await this.strike();
      await this.tell(() => 'rest');
      for (const card of this.cards)
        this.checkHeld(card, Math.max(await this.judge.held(card.index), peak(card.index)));
    }
    // On a GPU, managed memory is charged before it takes any of the card.
    if (this.judge.exact) await this.checkRoom();
    await this.tell(() => 'drop');
    await this.checkRoom();
    await this.muster();
  }

  /** Their shares add up to the room, and the killed are replaced at once. So every refusal is false. */
  async shareOut(): Promise<void> {
    const orders = new Map<CardPlan, string>();
    for (const card of this.cards) {
      const heldBytes = await this.judge.held(card.index);
      this.checkHeld(card, heldBytes);
      const room = Math.max(0, card.limitBytes - heldBytes - card.slackBytes);
      orders.set(card, `share ${wholePages(room / this.on(card).length / this.plan.threads)}`);
    }
    for (let blow = 0; blow < BLOWS_PER_ROUND; blow++) {
      await this.tell((card) => orders.get(card) as string);
      await this.strike();
      await this.muster();
    }
    await this.tell(() => 'drop');
    const refused = this.workers.reduce((sum, worker) => sum + worker.last.refusedInShare, 0);
    if (refused) throw new Finding('false-refusal', `${refused} allocations were refused though all fitted the limit`);
    await this.checkRoom();
  }

  /** All exit but one on each card, which must then be able to have all the rest. */
  async disband(): Promise<void> {
    const leaving = this.ranks.filter((rank) => this.on(rank.card)[0] !== rank);
    await Promise.all(leaving.map((rank) => rank.worker?.finish()));
    for (const rank of leaving) rank.worker = undefined;
    await this.checkRoom();
    await Promise.all(this.live().map((rank) => rank.worker.finish()));
  }

  async close(): Promise<void> {
    this.closed = true;
    await Promise.all(this.workers.map((worker) => worker.kill()));
  }

  private pick(bound: number): number {
    return (
      createHash('sha256')
        .update(`${this.plan.seed} ${this.picks++}`)
        .digest()
        .readUInt32LE() % bound
    );
  }

  private on(card: CardPlan): Rank[] {
    return this.ranks.filter((rank) => rank.card === card);
  }

  private live(): Required<Rank>[] {
    return this.ranks.filter((rank): rank is Required<Rank> => rank.worker !== undefined);
  }

  private async start(rank: Rank): Promise<void> {
    if (this.closed) throw new Finding('error', 'the run has ended');
    rank.worker = new Worker(this.plan.command(rank.card, this.pick(2 ** 32)), this.plan.timeoutMs);
    this.workers.push(rank.worker);
    this.judge.follow(rank.worker.pid);
    const { result } = await rank.worker.started();
    if (result === 2) throw new Finding('false-refusal', 'a context was refused though it fitted the limit');
    if (result) throw new Finding('error', `making a context failed with error ${result}`);
  }

  private async tell(order: (card: CardPlan) => string, ranks: Required<Rank>[] = this.live()): Promise<void> {
    await Promise.all(ranks.map(({ worker, card }) => worker.ask(order(card))));
  }

  /** Stops some and kills some, wherever they are. Every thread of the rest must go on before the stopped do. */
  private async strike(): Promise<void> {
    await sleep(20 + this.pick(60));
    if (!this.plan.disturb) return;
    const going = this.live();
    const stopped: Worker[] = [];
    const deaths: Promise<void>[] = [];
    for (let left = Math.ceil(going.length / 8) + 1; left > 0 && going.length; left--) {
      const [victim] = going.splice(this.pick(going.length), 1) as [Required<Rank>];
      if (left % 2) {
        victim.worker.signal('SIGSTOP');
        stopped.push(victim.worker);
        this.stops++;
      } else {
        deaths.push(victim.worker.kill());
        (victim as Rank).worker = undefined;
        this.kills++;
      }
    }
    await Promise.all(deaths);
    await this.tell(() => 'ping', going);
    for (const worker of stopped) worker.signal('SIGCONT');
  }

  private checkHeld(card: CardPlan, heldBytes: number): void {
    card.mostHeldBytes = Math.max(card.mostHeldBytes, heldBytes);
    if (heldBytes <= card.limitBytes + card.slackBytes) return;
    throw new Finding(
      'overshoot',
      `the group held ${size(heldBytes)} of card ${card.index}, over its ${size(card.limitBytes)}`,
    );
  }

  /** While all stand still, what the driver says is left of the limit must come to show as free, and be granted. */
  private async checkRoom(): Promise<void> {
    for (const card of this.cards) {
      const worker = this.live().find((rank) => rank.card === card)?.worker;
      if (!worker) continue;
      const bytes = wholePages(await this.settledRoom(card, worker));
      if (bytes > 0 && (await worker.ask(`probe ${bytes}`)).result)
        throw new Finding(
          'false-refusal',
          `${size(bytes)} was refused on card ${card.index}, though that much was free`,
        );
    }
  }

  private async settledRoom(card: CardPlan, worker: Worker): Promise<number> {
    for (const deadline = performance.now() + this.plan.timeoutMs; ; await sleep(20)) {
      const { freeBytes } = await worker.ask('rest');
      const heldBytes = await this.judge.held(card.index);
      this.checkHeld(card, heldBytes);
      const room = card.limitBytes - heldBytes;
      if (Math.abs(freeBytes - room) <= card.slackBytes) return room - card.slackBytes;
      if (performance.now() < deadline) continue;
      const message = `card ${card.index} shows ${size(freeBytes)} free, but by the driver's figure ${size(room)} is`;
      throw new Finding(freeBytes < room ? 'leak' : 'overshoot', message);
    }
  }
}
