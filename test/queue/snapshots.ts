// Building the policy's input by hand, with sizes in GiB.
import { GiB } from '../../lib/core/sizes';
import type { Job, QueueCard, Snapshot, Use } from '../../lib/scheduling/policy/types';

export const NOW = 1_000_000;
const CARDS = ['a', 'b', 'c'];

export function card(uuid: string, size: number, more: Partial<QueueCard> = {}): QueueCard {
  const bytes = size * GiB;
  return { uuid, capacityBytes: bytes, freeBytes: bytes, returningBytes: 0, isSettled: true, isBad: false, ...more };
}

let arrivals = 0;

export function waiting(id: string, size: number, more: Partial<Job> & { on?: string[]; inside?: string[] } = {}): Job {
  const { on = CARDS, inside = [], ...rest } = more;
  return {
    id,
    uid: 1,
    groups: [...inside, id],
    state: 'waiting',
    priority: 0,
    isPreemptible: false,
    isSilent: false,
    arrivalMs: arrivals++,
    headMs: null,
    sinceMs: NOW,
    sizes: new Map(on.map((uuid) => [uuid, size * GiB])),
    cardsWanted: 1,
    held: [],
    limits: [],
    ...rest,
  };
}

export function running(id: string, size: number, held: string[], more: Parameters<typeof waiting>[2] = {}): Job {
  return waiting(id, size, { state: 'running', held, cardsWanted: held.length, ...more });
}

export function use(uuid: string, size: number, groups: string[] = [], more: Partial<Use> = {}): Use {
  const bytes = size * GiB;
  return { uid: 9, groups, card: uuid, usedBytes: bytes, leaseBytes: bytes, settling: null, cap: null, ...more };
}

/** Of a process that is allocating, and would give back all of its lease but its use. */
export function leasing(held: Use, lease: number, dueMs = NOW): Use {
  const { usedBytes, leaseBytes } = held;
  return { ...held, leaseBytes: lease * GiB, settling: { dueMs, usedBytes, leaseBytes } };
}

/** Each use is taken off its card's free memory. */
export function snapshot(cards: QueueCard[], jobs: Job[], uses: Use[] = []): Snapshot {
  const usedOn = (uuid: string) => uses.reduce((sum, each) => sum + (each.card === uuid ? each.usedBytes : 0), 0);
  return { nowMs: NOW, cards: cards.map((c) => ({ ...c, freeBytes: c.freeBytes - usedOn(c.uuid) })), jobs, uses };
}
