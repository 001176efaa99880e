// The queue as a viewer shows it.
import type { Card, LauncherNotice, Notice } from '../core/addon';
import { jobOf, orphanedJobs, usesOf } from './jobs';
import { decide } from './policy/decide';
import type { Job, QueueCard } from './policy/types';

/** As the policy takes them now. Any that it is about to start come first. */
export function inQueueOrder(
  waiting: readonly LauncherNotice[],
  notices: readonly Notice[],
  cards: readonly Card[],
  nowMs: number,
): LauncherNotice[] {
  if (waiting.length < 2) return [...waiting];
  const launched: Job[] = notices.flatMap((notice) => (notice.kind === 'launcher' ? jobOf(notice, cards) : []));
  const figures: QueueCard[] = cards.map(({ uuid, totalBytes, freeBytes }) => {
    return {
      uuid,
      capacityBytes: totalBytes ?? 0,
      freeBytes: freeBytes ?? 0,
      returningBytes: 0,
      isSettled: true,
      isBad: false,
    };
  });
  const { waits } = decide({
    nowMs,
    cards: figures,
    jobs: [...launched, ...orphanedJobs(notices, cards)],
    uses: usesOf(notices),
  });
  const places = new Map<string, number>(waits.map(({ job }, position) => [job, position]));
  const placeOf = ({ id }: LauncherNotice): number => places.get(id) ?? -1;
  return waiting.toSorted((a, b) => placeOf(a) - placeOf(b) || a.arrivalMs - b.arrivalMs);
}
