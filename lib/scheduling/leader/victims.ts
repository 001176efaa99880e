// Notices and cards can't be read at one instant. While jobs are ending, one reading may show a job half gone, and the
// policy then asks for more victims than the room needs. So a second round is believed only if it lasts.
import type { Order } from '../policy/types';

const CONFIRM_MS = 2000;

interface Round {
  asked: Set<string>;
  /** Since when every pass has wanted others too. */
  wantsMoreSinceMs: number | undefined;
}

export class Victims {
  /** By the job that they make room for. */
  private readonly rounds = new Map<string, Round>();

  /** One pass's orders, less those for further victims that are not yet confirmed. */
  confirmed(orders: readonly Order[], waiting: ReadonlySet<string>, nowMs: number): Order[] {
    const leaves = orders.flatMap((order) => (order.verb === 'leave' ? order : []));
    for (const { forJob } of leaves)
      if (!this.rounds.has(forJob)) this.rounds.set(forJob, { asked: new Set(), wantsMoreSinceMs: undefined });

    for (const [job, round] of this.rounds) {
      if (!waiting.has(job)) this.rounds.delete(job);
      const more = leaves.filter((order) => order.forJob === job && !round.asked.has(order.job));
      round.wantsMoreSinceMs = more.length > 0 ? (round.wantsMoreSinceMs ?? nowMs) : undefined;
      if (round.asked.size > 0 && Math.abs(nowMs - (round.wantsMoreSinceMs ?? nowMs)) < CONFIRM_MS) continue;
      for (const order of more) round.asked.add(order.job);
      round.wantsMoreSinceMs = undefined;
    }
    return orders.filter((order) => order.verb !== 'leave' || this.rounds.get(order.forJob)?.asked.has(order.job));
  }
}
