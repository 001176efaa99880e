// A queue of jobs on one card, ours or task-spooler's. Each job reports its own start and end.
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { addon } from '../../core/addon';
import { cliPath, workloadPath } from '../../core/paths';
import { MiB, type Workload, type WorkloadError, workloadArguments } from '../../harness';
import { endTree, processesWith } from '../../harness/process-tree';
import { filesIn } from '../../quota/groups/files';
import { PLAIN_NODE } from './rows/commands';
import type { Turn } from './rows/row';

/** On the clock of `nowMs`. */
interface Stamp {
  startMs?: number;
  endMs?: number;
}

export interface Job extends Stamp {
  /** Of the card. */
  fraction: number;
  workload: Workload<Stamp>;
}

/** What a job leaves of its size for its context. */
export const CONTEXT_BYTES: number = 700 * MiB;
const POLL_MS = 20;
/** So that hundreds of commands are never starting at once. */
const BATCH = 16;
const SLOTS = 64;

export const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

export class Queue {
  readonly jobs: Job[] = [];
  readonly #mark: string = `_VGPU_QUEUE_${randomUUID().replaceAll('-', '')}`;
  readonly #variables: NodeJS.ProcessEnv;
  #failure: WorkloadError | undefined;

  private constructor(private readonly turn: Turn) {
    const { folder } = turn.sandbox;
    const spooler = { TS_SOCKET: join(folder, 'ts'), TS_VISIBLE_DEVICES: String(turn.card.index), TMPDIR: folder };
    this.#variables = { ...PLAIN_NODE, [this.#mark]: '1', ...(turn.spooler && spooler) };
  }

  /** Ends every process of the queue afterwards, task-spooler's server too. */
  static async use<Result>(turn: Turn, measure: (queue: Queue) => Promise<Result>): Promise<Result> {
    const queue = new Queue(turn);
    try {
      // Its default is one job at a time, whatever the cards.
      if (turn.spooler) await queue.#askSpooler('-S', String(SLOTS));
      return await measure(queue);
    } finally {
      await endTree(queue.#mark);
    }
  }

  /** With no `ms` it runs until its input ends. */
  submit(fraction: number, ms = 0): Job {
    const { sandbox, card, spooler } = this.turn;
    const size: number = 2 * MiB * Math.floor((fraction * card.totalBytes) / (2 * MiB));
    const options = workloadArguments({ bytes: size - CONTEXT_BYTES, budgetUs: Math.round(1000 * ms) });
    const front: string[] = spooler
      ? [spooler, '-f', '-n', '-G', '1']
      : [cliPath, 'run', '--reserve', `${size / MiB}MiB`, '--device', String(card.index), '--'];
    const workload = sandbox.start<Stamp>([...front, workloadPath('bench'), 'task', ...options], {
      variables: this.#variables,
      onLine: (stamp): unknown => Object.assign(job, stamp),
    });
    const job: Job = { fraction, workload };
    this.jobs.push(job);
    void workload.failure().then((failure) => {
      this.#failure ??= failure;
    });
    return job;
  }

  /** Queues these jobs behind one that leaves none of them room, and gives that one. */
  async backlog(jobs: readonly [fraction: number, ms: number][]): Promise<Job> {
    const { freeBytes, totalBytes } = this.turn.card;
    const first: Job = this.submit(freeBytes / totalBytes - 0.05);
    await this.until(() => first.startMs !== undefined);
    for (const [position, job] of jobs.entries()) {
      this.submit(...job);
      if (position % BATCH === BATCH - 1) await this.until(async () => (await this.#count()) > position - BATCH / 2);
    }
    await this.until(async () => (await this.#count()) > jobs.length);
    return first;
  }

  /** Fails as soon as any job does, or hangs. */
  async until(isDone: () => boolean | Promise<boolean>): Promise<void> {
    for (;;) {
      if (this.#failure) throw this.#failure;
      if (await isDone()) return;
      await sleep(POLL_MS);
    }
  }

  /** The launchers and their helpers, or the clients and their server; and the running jobs. */
  processes(): number[] {
    return processesWith(this.#mark);
  }

  /** Of the jobs that run or wait. */
  async #count(): Promise<number> {
    if (this.turn.spooler) return (await this.#askSpooler('-l')).match(/^\d+ /gm)?.length ?? 0;
    // One of the notices is that of the first job's process.
    return filesIn(addon().machineFolder(this.turn.sandbox.env)).filter((file) => file.endsWith('.notice')).length - 1;
  }

  async #askSpooler(...words: string[]): Promise<string> {
    let output = '';
    const onText = (text: string): void => {
      output += text;
    };
    await this.turn.sandbox
      .start([this.turn.spooler as string, ...words], { variables: this.#variables, onText })
      .finish();
    return output;
  }
}
