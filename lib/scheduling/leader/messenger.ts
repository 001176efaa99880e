// Sends a decision to the launchers, each part of it once, and keeps track of those that don't answer.
import type { LauncherNotice } from '../../core/addon';
import { remembered } from '../../core/lazy';
import { ORDER_LIFE_MS } from '../policy/decide';
import type { Order, Snapshot, Wait } from '../policy/types';
import type { Inboxes } from './inboxes';

/** A waiter that leaves its inbox unread for this long is passed over. A job that holds room is given longer. */
const WAITER_SILENCE_MS = 100;
const HOLDER_SILENCE_MS = 1000;

/** A waiter looks whether the leader works at this interval, times its rank. */
const PATIENCE_MS = 250;

/** A job is told of a new place only when that has changed by this factor, so that a start wakes few. */
const NEWS_FACTOR = 1.5;

const FOR_EVER: number = Number.MAX_SAFE_INTEGER;

interface Contact {
  /** Since when there has been a line that it may not have read, and whether one was an order. */
  unreadMs?: number;
  hasOrder?: boolean;
  orders: Map<string, number>;
  told?: { reason: string; rank: number; place: number };
}

export type Standing = Omit<Wait, 'reason'> & { reason: Wait['reason'] | 'driver' };

const isNews = (before: number, now: number): boolean => Math.max(before / now, now / before) >= NEWS_FACTOR;

export class Messenger {
  private readonly contacts = new Map<string, Contact>();
  /** When one that owes an answer will count as silent. */
  nextSilenceMs: number = Infinity;

  constructor(private readonly inboxes: Inboxes) {}

  /** Those of these launchers that don't answer. It forgets any others. */
  findSilent(launchers: ReadonlyMap<string, LauncherNotice>, nowMs: number): Set<string> {
    const silent = new Set<string>();
    this.nextSilenceMs = Infinity;
    for (const id of this.contacts.keys()) if (!launchers.has(id)) this.contacts.delete(id);
    for (const [id, notice] of launchers) {
      const contact: Contact | undefined = this.contacts.get(id);
      if (!this.inboxes.has(id)) silent.add(id);
      else if (contact?.unreadMs === undefined) continue;
      else if (this.inboxes.hasRead(id)) Object.assign(contact, { unreadMs: undefined, hasOrder: false });
      else if (nowMs >= silenceOf(notice, contact.unreadMs)) silent.add(id);
      else this.expect(notice, contact);
    }
    return silent;
  }

  /** `snapshot` is what it was decided on. By the count of healthy cards, a job can tell that its indices are stale. */
  order(notice: LauncherNotice, order: Order, { nowMs: snapshotMs, cards }: Snapshot): void {
    const { orders } = this.contactOf(notice.id);
    let rest: string = 'cards' in order ? order.cards.join() : 'forJob' in order ? order.forJob : '';
    if (order.verb === 'start') rest = String(cards.filter(({ isBad }) => !isBad).length);
    const key = `${order.verb} ${notice.revision} ${rest}`;
    for (const [earlier, lapseMs] of orders) if (lapseMs < snapshotMs) orders.delete(earlier);
    if (orders.has(key)) return;
    orders.set(key, snapshotMs + ORDER_LIFE_MS);
    this.send(notice, `${order.verb} ${notice.revision} ${snapshotMs + ORDER_LIFE_MS} ${rest}`, true);
  }

  /** Only to see whether it reads. */
  ping(notice: LauncherNotice): void {
    if (this.contactOf(notice.id).unreadMs === undefined) this.send(notice, '', false);
  }

  /** Tells those that wait where they stand, where that is news. */
  tell(waits: readonly Standing[], launchers: ReadonlyMap<string, LauncherNotice>): void {
    // Ranks count within each user's jobs, since one user's may all be stopped or killed along with the leader.
    const ranks = new Map<number, number>();
    waits.forEach(({ job, reason, group, roomBytes }, position) => {
      const notice: LauncherNotice | undefined = launchers.get(job);
      if (!notice || !this.inboxes.isServed(job)) return;
      const [place, next] = [position + 1, (ranks.get(notice.uid) ?? 0) + 1];
      ranks.set(notice.uid, next);
      const rank: number = notice.headMs === null ? next : Math.min(next, 2);
      const contact: Contact = this.contactOf(job);
      const { told } = contact;
      // The reasons of those further back change with every start.
      const hasNewReason: boolean = reason !== told?.reason && (rank <= 2 || told?.reason === 'driver');
      if (told && reason !== 'never' && !hasNewReason && !isNews(told.rank, rank) && !isNews(told.place, place)) return;
      contact.told = { reason, rank, place };
      const words = [place, waits.length, reason, group ?? 0, Math.floor(roomBytes), rank * PATIENCE_MS];
      this.send(notice, `wait ${notice.revision} ${FOR_EVER} ${words.join(' ')}`, false);
    });
  }

  private contactOf(id: string): Contact {
    return remembered(this.contacts, id, () => ({ orders: new Map() }));
  }

  private send(notice: LauncherNotice, line: string, isOrder: boolean): void {
    const contact: Contact = this.contactOf(notice.id);
    this.inboxes.send(notice.id, line);
    contact.unreadMs ??= Date.now();
    contact.hasOrder ||= isOrder;
    this.expect(notice, contact);
  }

  private expect(notice: LauncherNotice, { unreadMs = Infinity, hasOrder }: Contact): void {
    if (hasOrder) this.nextSilenceMs = Math.min(this.nextSilenceMs, silenceOf(notice, unreadMs));
  }
}

function silenceOf({ held }: LauncherNotice, unreadMs: number): number {
  return unreadMs + (held.length > 0 ? HOLDER_SILENCE_MS : WAITER_SILENCE_MS);
}
