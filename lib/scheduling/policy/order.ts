// Whose turn it is.
import type { Job } from './types';

/** For this long after it reaches the head, a job may be passed by smaller ones. */
export const PASSING_MS = 60_000;

export function isOverdue({ headMs }: Job, nowMs: number): boolean {
  return headMs !== null && nowMs - headMs >= PASSING_MS;
}

function byArrival(a: Job, b: Job): number {
  return a.arrivalMs - b.arrivalMs || (a.id < b.id ? -1 : 1);
}

/**
 * By priority; then those that are overdue, since a user's holdings would otherwise cost a job the room kept for it;
 * then by the user who holds least; then by arrival. `holdings` is read afresh for each job, so that users alternate.
 */
export function* inTurn(waiting: readonly Job[], holdings: ReadonlyMap<number, number>, nowMs: number): Generator<Job> {
  const overdueSince = (job: Job): number => (isOverdue(job, nowMs) ? (job.headMs as number) : nowMs);
  const byUrgency = (a: Job, b: Job): number => b.priority - a.priority || overdueSince(a) - overdueSince(b);
  const byHoldings = (a: Job, b: Job): number => (holdings.get(a.uid) ?? 0) - (holdings.get(b.uid) ?? 0);

  // Each user's jobs, with the next one last.
  const lines = new Map<number, Job[]>(waiting.map(({ uid }) => [uid, []]));
  for (const job of waiting.toSorted((a, b) => byUrgency(b, a) || byArrival(b, a))) lines.get(job.uid)?.push(job);
  while (lines.size > 0) {
    const next: Job = [...lines.values()]
      .map((line) => line.at(-1) as Job)
      .reduce((a, b) => ((byUrgency(a, b) || byHoldings(a, b) || byArrival(a, b)) < 0 ? a : b));
    const line = lines.get(next.uid) as Job[];
    line.pop();
    if (line.length === 0) lines.delete(next.uid);
    yield next;
  }
}
