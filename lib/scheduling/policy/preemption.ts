// The fewest jobs whose end makes room for another.
import type { Books } from './books';
import type { Option } from './room';
import type { Job } from './types';

export interface Preemption {
  options: Option[];
  /** None, where enough room is coming already. */
  victims: Job[];
}

/** Choices of victims that one search may try, so that a crowded card can't stall the queue. */
const MOST_TRIES = 2000;

/** The lowest priority first, and then the one that loses least work. */
function byLoss(a: Job, b: Job): number {
  return a.priority - b.priority || b.sinceMs - a.sinceMs || (a.id < b.id ? -1 : 1);
}

/** Leases are given back once room is kept. After this long, only those that are still being renewed will be. */
const LEASE_MS = 5000;

function booksToExpect(job: Job, { room, card }: Option, nowMs: number): Books {
  if (job.state !== 'keeping' || !job.held.includes(card)) return room.books;
  return nowMs - job.sinceMs < LEASE_MS ? room.lapsedBooks : room.settledBooks;
}

function fitsWithout({ room, bytes, bounds }: Option, victims: readonly Job[], books: Books): boolean {
  return bounds.every((bound) => {
    const soon: number = room.soon(bound) + books.roomIn(bound) - room.books.roomIn(bound);
    const inside: Job[] = victims.filter((victim) => books.poolsOf(victim).includes(bound.pool));
    return inside.reduce((sum, victim) => sum + books.heldBy(victim), soon) >= bytes;
  });
}

function* choices<Item>(items: readonly Item[], count: number, from = 0): Generator<Item[]> {
  if (count === 0) yield [];
  else
    for (let at = from; at + count <= items.length; at++)
      for (const rest of choices(items, count - 1, at + 1)) yield [items[at] as Item, ...rest];
}

/** Spares each job that it can, in this order. */
function spare(victims: readonly Job[], isEnough: (victims: Job[]) => boolean): Job[] {
  let left: Job[] = [...victims];
  for (const victim of victims) {
    const others: Job[] = left.filter((each) => each !== victim);
    if (isEnough(others)) left = others;
  }
  return left;
}

/** Of these options, the first that are enough for the job. */
export function findPreemption(
  job: Job,
  options: readonly Option[],
  running: readonly Job[],
  nowMs: number,
): Preemption | undefined {
  const fits = (option: Option, victims: readonly Job[]): boolean =>
    fitsWithout(option, victims, booksToExpect(job, option, nowMs));
  const fitting = (victims: readonly Job[]): Option[] => options.filter((option) => fits(option, victims));
  const isEnough = (victims: readonly Job[]): boolean => fitting(victims).length >= job.cardsWanted;
  const result = (victims: Job[]): Preemption => ({ options: fitting(victims).slice(0, job.cardsWanted), victims });
  if (isEnough([])) return result([]);
  const candidates: Job[] = running.filter(({ priority }) => priority < job.priority).sort(byLoss);
  if (candidates.length === 0 || !isEnough(candidates)) return undefined;

  // Sparing the smallest first leaves the fewest on one card. No job in the result can be spared.
  const held = (victim: Job): number => options.reduce((sum, { room }) => sum + room.books.heldBy(victim), 0);
  const smallestFirst: Job[] = candidates.toSorted((a, b) => held(a) - held(b) || byLoss(b, a));
  const onOneCard: Job[][] = fitting(candidates).map((option) =>
    spare(smallestFirst, (victims) => fits(option, victims)),
  );
  const cheapest: Job[][] = onOneCard.sort((a, b) => a.length - b.length).slice(0, job.cardsWanted);
  const enough: Job[] = spare([...new Set(cheapest.flat())], isEnough);

  // A search may find fewer still, or as many that lose less.
  let tries = 0;
  for (let count = 1; count <= enough.length; count++)
    for (const victims of choices(candidates, count)) {
      if (isEnough(victims)) return result(victims);
      if (++tries > MOST_TRIES) return result(enough);
    }
  return result(enough);
}
