// From notices to the policy's jobs and uses.
import { addon, type LauncherNotice, type MemoryLimit, type Notice, type SizedCard } from '../core/addon';
import { PRIORITIES } from '../core/priorities';
import type { Job, JobState, Use } from './policy/types';

function sizesOn(size: MemoryLimit | null, cards: readonly SizedCard[]): Map<string, number> {
  const sizes = new Map<string, number>();
  for (const { uuid, totalBytes } of cards) {
    const bytes: number | null = size && totalBytes ? addon().memoryBytes(size, totalBytes) : null;
    if (bytes !== null) sizes.set(uuid, bytes);
  }
  return sizes;
}

function stateOf({ state, held, isClaiming }: LauncherNotice): JobState {
  if (state !== 'waiting' || held.length === 0) return state;
  return isClaiming ? 'claiming' : 'keeping';
}

function limitsOf({ ancestors, exceptions }: LauncherNotice, cards: readonly SizedCard[]): Job['limits'] {
  return ancestors.flatMap(({ group, limit }) =>
    cards.flatMap((card) => {
      const exception = exceptions.find((each) => each.group === group && each.uuid === card.uuid);
      const bytes: number | undefined = sizesOn(exception ? exception.limit : limit, [card]).get(card.uuid);
      return bytes === undefined ? [] : { group, card: card.uuid, bytes };
    }),
  );
}

export function jobOf(notice: LauncherNotice, cards: readonly SizedCard[]): Job {
  const { id, uid, arrivalMs, headMs, held, allowed, hasOwner } = notice;
  const own: SizedCard[] = cards.filter(({ uuid }) => allowed.length === 0 || allowed.includes(uuid));
  return {
    id,
    uid,
    groups: [...notice.ancestors.map(({ group }) => group), notice.group],
    state: stateOf(notice),
    priority: PRIORITIES[notice.priority],
    isPreemptible: notice.isPreemptible,
    isSilent: !hasOwner,
    arrivalMs,
    headMs,
    sinceMs: notice.startedMs ?? notice.heldMs ?? arrivalMs,
    sizes: sizesOn(notice.size, own),
    cardsWanted: Math.max(1, notice.cardsWanted),
    held,
    limits: limitsOf(notice, own),
  };
}

/** The reserves that only their processes still tell of. */
export function orphanedJobs(notices: readonly Notice[], cards: readonly SizedCard[]): Job[] {
  const known = new Set<string>(notices.flatMap((notice) => (notice.kind === 'launcher' ? notice.group : [])));
  const jobs: Job[] = [];
  for (const notice of notices) {
    if (notice.kind !== 'process') continue;
    for (const { group, size, cards: held } of notice.reserves) {
      if (known.has(group)) continue;
      known.add(group);
      const { uid, arrivalMs } = notice;
      const groups: string[] = notice.groups.slice(0, notice.groups.indexOf(group) + 1);
      const fixed = { state: 'running', priority: 0, isPreemptible: false, isSilent: true, headMs: null } as const;
      const room = { sizes: sizesOn(size, cards), cardsWanted: held.length, held, limits: [] };
      jobs.push({ id: group, uid, groups, arrivalMs, sinceMs: arrivalMs, ...fixed, ...room });
    }
  }
  return jobs;
}

export function usesOf(notices: readonly Notice[]): Use[] {
  return notices.flatMap((notice) =>
    notice.kind === 'process'
      ? notice.cards.map(({ uuid, usedBytes, leaseBytes, askedBytes, settling, cap, managedBytes, unlistedBytes }) => {
          const { uid, groups } = notice;
          const managed = managedBytes ? { bytes: managedBytes, unlistedBytes } : undefined;
          const figures = { usedBytes, leaseBytes: Math.max(leaseBytes, askedBytes), settling };
          return { uid, groups, cap, managed, card: uuid, ...figures };
        })
      : [],
  );
}
