// A group of workload processes, and the rounds that try its limit.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatSize } from '../../../core/text';
import { type Judge, MiB } from '../../../harness';
import { type Allocator, type ChurnCard, ChurnFailure, type ChurnOptions } from './types';
import type { Worker } from './worker';

export const PAGE: number = 2 * MiB;

export interface CardPlan extends ChurnCard {
  index: number;
  /** How far a real driver's own bookkeeping may move its figure. Zero on the simulator. */
  slackBytes: number;
}

export interface Plan extends Required<Pick<ChurnOptions, 'seed' | 'threads' | 'roomBytes' | 'disturb'>> {
  allocators: Allocator[];
  timeoutMs: number;
  /** The simulator's plain card gives exact figures. A real one, or a profile of one, does not. */
  isExact: boolean;
  /** One for each process. */
  places: CardPlan[];
  start(card: CardPlan, seed: number): Worker;
}

interface Rank {
  card: CardPlan;
  worker?: Worker;
}

const DISTURBANCES_PER_ROUND = 3;
/** `ALLOCATIONS` in the workload. */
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

export class Rounds {
  played: number = 0;
  kills: number = 0;
  stops: number = 0;
  /** The dead too. */
  readonly workers: Worker[] = [];
  readonly cards: CardPlan[];
  private readonly ranks: Rank[];
  private picks: number = 0;

  constructor(
    private readonly plan: Plan,
    private readonly judge: Judge,
  ) {
    this.ranks = plan.places.map((card) => ({ card }));
    this.cards = [...new Set(plan.places)];
  }

  /** Plays the three kinds of round in turn, each at least once, and then has the processes exit. */
  async play(seconds: number, onProgress?: (fraction: number) => void): Promise<void> {
    await this.startMissing();
    const start = performance.now();
    for (let fraction = 0; fraction < 1; this.played++) {
      const kind = this.played % 3;
      await (kind === 1 ? this.askWithinLimit() : this.askPastLimit(kind ? 'scramble' : 'pages'));
      fraction = Math.min(1, (this.played + 1) / 3, (performance.now() - start + 1) / (seconds * 1000));
      onProgress?.(fraction);
    }
    await this.exitAll();
  }

  /** The first on each card starts alone, so that a shim can learn what a context costs. */
  private async startMissing(): Promise<void> {
    const missing = (): Rank[] => this.ranks.filter((rank) => !rank.worker);
    await Promise.all(
      missing()
        .filter((rank) => this.on(rank.card)[0] === rank)
        .map((rank) => this.start(rank)),
    );
    await Promise.all(missing().map((rank) => this.start(rank)));
  }

  /** Together they ask for far more than there is. Whole pages have an exact cost, so no instant may pass the limit. */
  private async askPastLimit(mode: 'pages' | 'scramble'): Promise<void> {
    // A GPU keeps no exact peak.
    const machine = mode === 'pages' ? this.judge.machine : undefined;
    machine?.resetPeaks();
    // What pools keep has no bound, so beside them a GPU might not have room for managed memory.
    const word = mode === 'scramble' && !this.plan.isExact ? 'mix' : mode;
    const order = (card: CardPlan): string =>
      `${word} ${largestBlock(this.plan.roomBytes, this.on(card).length * this.plan.threads)}`;
    for (let turn = 0; turn < DISTURBANCES_PER_ROUND; turn++) {
      await this.tell(order);
      await this.disturb();
      await this.tell(() => 'rest');
      for (const card of this.cards)
        this.checkHeld(card, (machine && this.judge.peak(card.index)?.bytes) ?? (await this.judge.held(card.index)));
    }
    // On a GPU, managed memory is charged before it takes any of the card.
    if (this.plan.isExact) await this.checkRoom();
    await this.tell(() => 'drop');
    await this.checkRoom();
    await this.startMissing();
  }

  /** Their parts add up to the room, and the killed are replaced at once. So every refusal is false. */
  private async askWithinLimit(): Promise<void> {
    const orders = new Map<CardPlan, string>();
    for (const card of this.cards) {
      const heldBytes = await this.judge.held(card.index);
      this.checkHeld(card, heldBytes);
      const room = Math.max(0, card.limitBytes - heldBytes - card.slackBytes);
      orders.set(card, `within ${wholePages(room / this.on(card).length / this.plan.threads)}`);
    }
    for (let turn = 0; turn < DISTURBANCES_PER_ROUND; turn++) {
      await this.tell((card) => orders.get(card) as string);
      await this.disturb();
      await this.startMissing();
    }
    await this.tell(() => 'drop');
    const refused = this.workers.reduce((sum, worker) => sum + worker.last.refusedWithin, 0);
    if (refused)
      throw new ChurnFailure('false-refusal', `${refused} allocations were refused though all fitted the limit`);
    await this.checkRoom();
  }

  /** All exit but one on each card, which must then be able to have all the rest. */
  private async exitAll(): Promise<void> {
    const leaving = this.ranks.filter((rank) => this.on(rank.card)[0] !== rank);
    await Promise.all(leaving.map((rank) => rank.worker?.finish()));
    for (const rank of leaving) rank.worker = undefined;
    await this.checkRoom();
    await Promise.all(this.live().map((rank) => rank.worker.finish()));
  }

  private pick(bound: number): number {
    const hash = createHash('sha256').update(`${this.plan.seed} ${this.picks++}`);
    return hash.digest().readUInt32LE() % bound;
  }

  private on(card: CardPlan): Rank[] {
    return this.ranks.filter((rank) => rank.card === card);
  }

  private live(): Required<Rank>[] {
    return this.ranks.filter((rank): rank is Required<Rank> => rank.worker !== undefined);
  }

  private async start(rank: Rank): Promise<void> {
    rank.worker = this.plan.start(rank.card, this.pick(2 ** 32));
    this.workers.push(rank.worker);
    const { result } = await rank.worker.ask();
    if (result === 2) throw new ChurnFailure('false-refusal', 'a context was refused though it fitted the limit');
    if (result) throw new ChurnFailure('error', `making a context failed with error ${result}`);
  }

  private async tell(order: (card: CardPlan) => string, ranks: Required<Rank>[] = this.live()): Promise<void> {
    await Promise.all(ranks.map(({ worker, card }) => worker.ask(order(card))));
  }

  /** Stops some and kills some, wherever they are. Every thread of the rest must go on before the stopped do. */
  private async disturb(): Promise<void> {
    await sleep(20 + this.pick(60));
    if (!this.plan.disturb) return;
    const going = this.live();
    const stopped: Worker[] = [];
    const deaths: Promise<unknown>[] = [];
    for (let left = Math.ceil(going.length / 8) + 1; left > 0 && going.length; left--) {
      const [chosen] = going.splice(this.pick(going.length), 1) as [Required<Rank>];
      if (left % 2) {
        chosen.worker.child.process.kill('SIGSTOP');
        stopped.push(chosen.worker);
        this.stops++;
      } else {
        deaths.push(chosen.worker.child.kill());
        (chosen as Rank).worker = undefined;
        this.kills++;
      }
    }
    await Promise.all(deaths);
    await this.tell(() => 'ping', going);
    for (const worker of stopped) worker.child.process.kill('SIGCONT');
  }

  private checkHeld(card: CardPlan, heldBytes: number): void {
    card.mostHeldBytes = Math.max(card.mostHeldBytes, heldBytes);
    if (heldBytes <= card.limitBytes + card.slackBytes) return;
    throw new ChurnFailure(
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
        throw new ChurnFailure(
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
      // No wait will mend a figure that is more than the whole limit.
      if (performance.now() < deadline && freeBytes <= card.limitBytes + card.slackBytes) continue;
      const message = `card ${card.index} shows ${size(freeBytes)} free, but by the driver's figure ${size(room)} is`;
      throw new ChurnFailure(freeBytes < room ? 'leak' : 'overshoot', message);
    }
  }
}
