// All that has to be asked of the driver: the cards' memory, and who holds it.
import { addon, type Card, type CardRoom, type Notice, type ProcessNotice } from '../../core/addon';
import { type AsyncOptions, cardsOf, DriverHang, type LostCard, lostCardsOf } from '../../core/cards';
import { remembered } from '../../core/lazy';
import { ComputeUse } from '../../quota/groups/compute-use';
import { type Mappings, readMappings } from '../../quota/groups/foreign';
import { READ_DEADLINE_MS, readOnce } from '../health/read-once';
import { type Evidence, findOutside, type Outside } from './outside';
import { Owners } from './owners';

export interface SurveyedCard {
  card: Card;
  roomBytes: number | null;
  outside: Outside;
}

export interface Survey {
  cards: SurveyedCard[];
  lostCards?: LostCard[];
  /** The ledgers of the listed processes that have no notice, by PID. */
  ledgers: Map<number, string[]>;
  computeUse?: ComputeUse;
}

export interface SurveyOptions extends AsyncOptions {
  /** The indices of cards to leave alone. */
  skip?: number[];
}

export const isProcess = (notice: Notice): notice is ProcessNotice => notice.kind === 'process';

export function readRooms(folder: string | null, cards: Card[]): { notices: Notice[]; rooms: CardRoom[] } {
  if (folder !== null) return addon().readRoom(folder, cards);
  return {
    notices: [],
    rooms: cards.map((card) => ({ card, roomBytes: card.freeBytes ?? 0, reserves: [] })),
  };
}

/** Rejects with a VgpuError if the driver is missing, fails or hangs. */
export async function surveyCards(folder: string | null, options: SurveyOptions): Promise<Survey> {
  const before: ProcessNotice[] = readRooms(folder, []).notices.filter(isProcess);
  const answer = await readOnce(options, { skip: options.skip ?? [] });
  if (answer.hungCall) throw new DriverHang(READ_DEADLINE_MS / 1000);
  const { notices, rooms } = readRooms(folder, cardsOf(answer));

  const owners = new Owners();
  const earlier = new Set<string>(before.map(({ id }) => id));
  const after: ProcessNotice[] = notices.filter(isProcess);
  const mappings = new Map<number, Mappings | undefined>();
  const pidsOf = (notice: ProcessNotice): number[] => {
    const isHere: boolean = notice.pidNamespace === owners.processes.namespace;
    // Then /proc has nothing to add, and it is slow to ask of a thousand processes.
    if (isHere && notice.nvmlPid === notice.pid) return [notice.pid];
    const hasEnded: boolean = isHere && !owners.processes.get(notice.pid);
    const pid: number | undefined = hasEnded ? notice.pid : owners.processOf(notice)?.pid;
    return [pid ?? [], notice.nvmlPid ?? []].flat();
  };
  const evidence: Evidence = {
    owners,
    notices: [...new Map([...before, ...after].map((notice) => [notice.id, notice])).values()],
    lasting: new Set(after.flatMap(({ id }) => (earlier.has(id) ? id : []))),
    mappingsOf: (pid) => remembered(mappings, pid, readMappings),
    pidsOf,
  };
  const cards: SurveyedCard[] = rooms.map(({ card, roomBytes }) => ({
    card,
    roomBytes: card.freeBytes === null ? null : Math.max(0, roomBytes),
    outside: findOutside(card.uuid, answer.readings.find(({ index }) => index === card.index)?.processes, evidence),
  }));
  return {
    cards,
    lostCards: lostCardsOf(answer.readings),
    ledgers: new Map([...mappings].map(([pid, found]) => [pid, found?.ledgers ?? []])),
    computeUse: new ComputeUse(answer.readings),
  };
}
