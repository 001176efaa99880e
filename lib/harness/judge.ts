// What a set of processes holds on a card, by the driver's figures: the simulator's truth, or NVML's in a process with
// no shim. That is a process of its own, so that a driver that hangs does not hang us.
import { setTimeout as sleep } from 'node:timers/promises';
import { Agent, type AgentOptions, type Nvml } from './agent';
import { STUCK_WAIT_MS } from './child';
import { hasMark } from './process-tree';
import type { Machine } from './simulator';

/** Three measures of it, in bytes, since NVML does not list processes alike everywhere. By the truth, all are equal. */
export interface Reading {
  /** Their own figures, which leave out managed memory. Zero unless NVML lists them under the PIDs that they have here. */
  process: number;
  /** The growth of all the figures in the card's process lists. */
  lists: number;
  /** The growth of the card's use. It runs some MiB above the figures, and other programs move it too. */
  card: number;
}

export interface Peak {
  bytes: number;
  of: 'process' | 'card';
}

export interface JudgeOptions extends AgentOptions {
  /** Judge by this machine's truth. */
  machine?: Machine;
  /** Processes with this in their environment are followed. */
  mark?: string;
}

const NOTHING: Reading = { process: 0, lists: 0, card: 0 };
const SAMPLE_MS = 10;

export class Judge {
  readonly machine: Machine | undefined;
  /** What `held` goes by. Its first call settles this, so that a later PID that is also a host's PID misleads nobody. */
  measure: keyof Reading | undefined;
  readonly #followed: Set<number> = new Set();
  readonly #idle: Map<number, Reading> = new Map();
  readonly #most: Map<number, Record<Peak['of'], number>> = new Map();
  #agent: Agent | undefined;

  constructor(private readonly options: JudgeOptions) {
    this.machine = options.machine;
  }

  get nvml(): Nvml {
    this.#agent ??= new Agent(this.options);
    return this.#agent.nvml;
  }

  follow(pid: number): void {
    this.#followed.add(pid);
  }

  /** Notes what others hold on a card, which from now on does not count. */
  async begin(card: number = 0): Promise<void> {
    this.#idle.delete(card);
    this.#idle.set(card, await this.read(card));
    this.#most.delete(card);
  }

  /** NVML's bytes by PID, less the processes that have no figure. One that is in both lists has it whole in each. */
  async figures(card: number = 0): Promise<Map<number, number>> {
    const lists = ['Compute', 'Graphics'].map((list) => this.nvml.processes(card, list).catch(() => []));
    const listed = (await Promise.all(lists)).flat().filter(({ bytes }) => bytes > 0);
    return new Map(listed.map(({ pid, bytes }) => [pid, bytes]));
  }

  async read(card: number = 0): Promise<Reading> {
    const idle = this.#idle.get(card) ?? NOTHING;
    if (this.machine) {
      const bytes = (this.machine.truth().cards[card]?.usedBytes ?? 0) - idle.card;
      return { process: bytes, lists: bytes, card: bytes };
    }
    const reading = { process: 0, lists: -idle.lists, card: (await this.nvml.memory(card, 1)).used - idle.card };
    for (const [pid, bytes] of await this.figures(card)) {
      // A dying process has no environment and may still be listed, so one that had the mark stays followed.
      if (this.options.mark && hasMark(pid, this.options.mark)) this.follow(pid);
      if (this.#followed.has(pid)) reading.process += bytes;
      reading.lists += bytes;
    }
    const most = this.#most.get(card) ?? NOTHING;
    this.#most.set(card, { process: Math.max(most.process, reading.process), card: Math.max(most.card, reading.card) });
    return reading;
  }

  async held(card: number = 0): Promise<number> {
    const reading = await this.read(card);
    this.measure ??= reading.process > 0 ? 'process' : 'card';
    return reading[this.measure];
  }

  /** The simulator keeps an exact peak. On a GPU it is the highest reading so far, or null if NVML has given none. */
  peak(card: number = 0): Peak | null {
    const truth = this.machine?.truth().cards[card];
    if (truth) return { bytes: truth.peakBytes - (this.#idle.get(card)?.card ?? 0), of: 'process' };
    const most = this.#most.get(card) ?? NOTHING;
    const of = most.process > 0 ? 'process' : 'card';
    return most[of] > 0 ? { bytes: most[of], of } : null;
  }

  /** Begins, and goes on reading for `peak` until the judge is closed or NVML fails. */
  async watch(card: number): Promise<void> {
    if (this.machine) return;
    const sample = async (): Promise<never> => {
      for (; ; await sleep(SAMPLE_MS)) await this.read(card);
    };
    const begun = this.begin(card);
    begun.then(sample).catch((): void => {});
    await Promise.allSettled([begun]);
  }

  /** A real driver takes a moment to get a dead process's memory back. Gives up after some seconds. */
  async waitUntilAtMost(bytes: number, card: number = 0): Promise<void> {
    for (let waits = 0; waits < 100 && (await this.held(card)) > bytes; waits++) await sleep(50);
  }

  async close(): Promise<void> {
    await this.#agent?.close(STUCK_WAIT_MS);
  }
}
