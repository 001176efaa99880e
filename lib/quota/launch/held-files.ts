// A launch's figures, from every ledger and record that it has had. They are held open, because their folder may be
// deleted, after which the job makes new ones. For `run`, cuda-shim/launcher/held_files.c does the holding.
import { closeSync, constants, fstatSync, openSync } from 'node:fs';
import { addon, type CardFigures, type History, type Refusal } from '../../core/addon';
import { trySystem } from '../../core/errors';

/** Descriptors, oldest first. */
export interface HeldFiles {
  ledgers: number[];
  records: number[];
}

/** Beyond this many, each new file takes the place of the last. */
const MOST_HELD = 128;
const MOST_REFUSALS = 4;

function hold(held: number[], path: string): void {
  const opened = trySystem(() => openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK));
  if (opened === undefined) return; // the job will make another, if it is still running
  const identity = (descriptor: number): string => {
    const { dev, ino } = fstatSync(descriptor, { bigint: true });
    return `${dev}:${ino}`;
  };
  const isHeld: boolean = held.slice(-1).some((last) => identity(last) === identity(opened));
  if (isHeld) closeSync(opened);
  else for (const dropped of held.splice(MOST_HELD - 1, 1, opened)) closeSync(dropped);
}

/** Opens the ledger at this path and its record, unless they are open already. */
export function holdFiles({ ledgers, records }: HeldFiles, ledger: string): void {
  hold(ledgers, ledger);
  hold(records, `${ledger}.record`);
}

export function closeFiles({ ledgers, records }: HeldFiles): void {
  for (const descriptor of [...ledgers.splice(0), ...records.splice(0)]) closeSync(descriptor);
}

/** Any of the records may be the one that says more of a refusal. */
function readCards(ledger: number, records: readonly number[]): CardFigures[] {
  const { cards } = addon().readRun(ledger, -1);
  if (cards.every(({ refusals }) => refusals === 0)) return cards;
  const explained: Refusal[] = records
    .flatMap((record) => addon().readRun(ledger, record).cards)
    .flatMap(({ lastRefusals }) => lastRefusals.filter(({ group }) => group !== null));
  const explain = (brief: Refusal): Refusal =>
    explained.find(
      ({ timeMs, pid, requestedBytes }) =>
        timeMs === brief.timeMs && pid === brief.pid && requestedBytes === brief.requestedBytes,
    ) ?? brief;
  return cards.map((card) => ({ ...card, lastRefusals: card.lastRefusals.map(explain) }));
}

function mergeCards(earlier: CardFigures, later: CardFigures): CardFigures {
  return {
    ...later,
    cardBytes: later.cardBytes ?? earlier.cardBytes,
    peakBytes: Math.max(earlier.peakBytes, later.peakBytes),
    refusals: earlier.refusals + later.refusals,
    driverOutOfMemory: earlier.driverOutOfMemory + later.driverOutOfMemory,
    badFrees: earlier.badFrees + later.badFrees,
    users: earlier.users + later.users,
    lastRefusals: [...later.lastRefusals, ...earlier.lastRefusals].slice(0, MOST_REFUSALS),
  };
}

export function readFiles({ ledgers, records }: HeldFiles): { cards: CardFigures[]; histories: History[] } {
  const cards = new Map<string, CardFigures>();
  for (const card of ledgers.flatMap((ledger) => readCards(ledger, records))) {
    const earlier: CardFigures | undefined = cards.get(card.uuid);
    cards.set(card.uuid, earlier ? mergeCards(earlier, card) : card);
  }
  return { cards: [...cards.values()], histories: records.flatMap((record) => addon().readRun(-1, record).histories) };
}

export function hasLiveProcess({ ledgers }: HeldFiles): boolean {
  return ledgers.some((ledger) => addon().readRun(ledger, -1).processes.length > 0);
}
