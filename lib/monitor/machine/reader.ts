import { addon, type Card, type GroupPath, type LauncherNotice, type ProcessNotice } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { resolveTarget, type Target, type TargetOptions } from '../../core/target';
import type { GroupListing, GroupStatus, MachineFolder } from '../../quota/groups';
import type { Located } from '../../quota/groups/files';
import { ForeignGroups, readMappings } from '../../quota/groups/foreign';
import { allGroups, sweepGroups } from '../../quota/groups/locate';
import { checkMachineFolder } from '../../quota/groups/machine-folder';
import { findPathToView } from '../../quota/groups/path';
import { readAll } from '../../quota/groups/read';
import { withoutPassages } from '../../quota/groups/tree';
import { inQueueOrder } from '../../scheduling/standing';
import type { HealthStatus } from '../health';
import { Owners } from './owners';
import { listOtherGroups, listQueue, listReserves } from './reserves';
import { isProcess, readRooms, type Survey, type SurveyedCard, type SurveyOptions, surveyCards } from './survey';
import type { MachineCard, MachineStatus, Reserve } from './types';

const DRIVER_ERRORS: readonly string[] = ['NO_DRIVER', 'NVML', 'NO_DEVICE'];
/** A process joins its ledgers before it publishes its notice. */
const JOINING_MS = 1000;
/** Each question opens every card for a moment, in which a reset would fail. */
const BESIDE_FAULT_MS = 60_000;

function describeCard({ card, roomBytes, outside }: SurveyedCard, reserves: readonly Reserve[]): MachineCard {
  const running = reserves.filter(({ uuid, inside, state }) => uuid === card.uuid && !inside && state !== 'waiting');
  return {
    ...card,
    reservedBytes: running.reduce((sum, { bytes }) => sum + bytes, 0),
    reservedUsedBytes: running.reduce((sum, { bytes, usedBytes }) => sum + Math.min(bytes, usedBytes), 0),
    roomBytes,
    outsideBytes: outside.bytes,
  };
}

/** A pod has a folder of its own, which all the node's pods share. */
function isApart(group: GroupStatus, isAnnounced: boolean, nowMs: number): boolean {
  return (
    !isAnnounced &&
    !group.pod &&
    group.processes.some(
      (each) =>
        each.group === group.name &&
        nowMs - each.joinedMs > JOINING_MS &&
        each.cards.some(({ usedBytes }) => usedBytes),
    )
  );
}

/** A process, and the ledgers that it has mapped. */
interface Mapper {
  pid: number;
  ledgers: string[];
}

function findMapper(notice: ProcessNotice, owners: Owners): Mapper | undefined {
  const pid: number | undefined = owners.processOf(notice)?.pid;
  const ledgers: string[] = (pid && readMappings(pid)?.ledgers) || [];
  return pid && ledgers.length > 0 ? { pid, ledgers } : undefined;
}

/** Reads the ledgers and notices at once, beside the driver's latest answer, which may be slow to come. */
export class MachineReader {
  /** Why the driver gave no answer when it was last asked. */
  driverError: VgpuError | undefined;
  #survey: Survey = { cards: [], ledgers: new Map() };
  #asking: Promise<void> | undefined;
  #askedAt = -Infinity;
  #folder: MachineFolder;
  /** By the id of each notice, which ends with its process. */
  #mappers: Map<string, Mapper> = new Map();

  constructor(private readonly options: TargetOptions) {
    this.#folder = checkMachineFolder(resolveTarget(options));
  }

  /** Asks the driver, in another process. While one question is open, no second is asked. */
  refresh(options: Pick<SurveyOptions, 'signal' | 'skip'> = {}): Promise<void> {
    this.#asking ??= this.#ask(options).finally(() => {
      this.#asking = undefined;
    });
    return this.#asking;
  }

  /** The same, but it asks nothing of an unhealthy card. False, with nothing asked, in a pause or while NVML is in trouble. */
  async refreshHealthy({ overall, cards }: HealthStatus, signal?: AbortSignal): Promise<boolean> {
    if (overall && overall.reason !== 'disabled') {
      this.forget();
      return false;
    }
    const awaitsReset: boolean = cards.some(({ reason }) => reason === 'fault');
    if (awaitsReset && performance.now() - this.#askedAt < BESIDE_FAULT_MS) return true;
    this.#askedAt = performance.now();
    const skip: number[] = cards.flatMap(({ health, index }) => (health === 'unhealthy' ? (index ?? []) : []));
    await this.refresh({ signal, skip });
    return true;
  }

  /** For when the driver must not be asked. The cards' sizes are kept, since reserves are reckoned by them. */
  forget(): void {
    this.#askedAt = -Infinity;
    const unknown = { roomBytes: null, outside: { processes: [], bytes: null } };
    const cards = this.#survey.cards.map(({ card }) => ({
      card: { ...card, usedBytes: null, freeBytes: null },
      ...unknown,
    }));
    this.#survey = { cards, ledgers: new Map() };
  }

  /** Adds what the driver last said of the groups that are not paced. */
  withComputeUse(listing: GroupListing): GroupListing {
    return this.#survey.computeUse?.fill(listing) ?? listing;
  }

  /** With `foresees`, an idle group shows the limits that its next process will get on every card, as in `getStatus`. */
  read(foresees = false): MachineStatus {
    const timeMs: number = Date.now();
    const target: Target = resolveTarget(this.options);
    const path: GroupPath = findPathToView(target);
    const cards: Card[] = this.#survey.cards.map(({ card }) => card);
    const { notices, rooms } = readRooms(this.#folder.path, cards);
    const members: ProcessNotice[] = notices.filter(isProcess);
    const waiting = notices.filter(
      (each): each is LauncherNotice => each.kind === 'launcher' && each.state === 'waiting' && each.hasOwner,
    );
    const owners = new Owners();

    sweepGroups(target, path, { named: false });
    const own: Located[] = allGroups(target, path);
    const ids = new Map<string, string>(own.map(({ group }) => [group.ledger, addon().groupId(group.ledger)]));
    const { found, unread } = this.#findForeign(own, new Set(ids.values()), members, owners);
    for (const { group } of found) ids.set(group.ledger, addon().groupId(group.ledger));
    // A job that waits is in the queue, and has no group to show yet.
    const queued = new Set<string | undefined>(waiting.map(({ group }) => group));
    const shown: Located[] = [...own.filter(({ group }) => !queued.has(ids.get(group.ledger))), ...found];
    const listing: GroupListing = this.withComputeUse(readAll(target, path, shown, foresees ? cards : []));
    const groups: GroupStatus[] = withoutPassages(listing.groups);

    const names = new Map<string, string>(groups.map(({ ledger, name }) => [ids.get(ledger) ?? '', name]));
    const announced = new Set<string | undefined>(members.flatMap((each) => each.groups));
    const reserves: Reserve[] = listReserves(rooms, notices, owners, names);
    return {
      timeMs,
      cards: this.#survey.cards.map((each) => describeCard(each, reserves)),
      lostCards: this.#survey.lostCards ?? [],
      driverError: this.driverError?.message ?? null,
      groups,
      unreadable: listing.unreadable,
      machineFolder: this.#folder,
      otherGroups: listOtherGroups(unread, owners, this.#survey.computeUse),
      reserves,
      queue: listQueue(inQueueOrder(waiting, notices, cards, timeMs), owners),
      outside: this.#survey.cards.flatMap(({ outside }) => outside.processes),
      apart: groups.flatMap((each) => (isApart(each, announced.has(ids.get(each.ledger)), timeMs) ? each.name : [])),
    };
  }

  async #ask(options: Pick<SurveyOptions, 'signal' | 'skip'>): Promise<void> {
    if (this.#folder.error) this.#folder = checkMachineFolder(resolveTarget(this.options));
    try {
      this.#survey = await surveyCards(this.#folder.path, { ...this.options, ...options });
      this.driverError = undefined;
    } catch (error) {
      options.signal?.throwIfAborted();
      const isOfDriver: boolean = error instanceof VgpuError && DRIVER_ERRORS.includes(error.code);
      if (!isOfDriver && !(error instanceof Error && 'syscall' in error)) throw error;
      this.driverError = isOfDriver
        ? (error as VgpuError)
        : new VgpuError('NVML', `cannot ask NVML: ${(error as Error).message}`);
      this.forget();
    }
  }

  /** The groups of the GPU's other users, and the notices of those processes that this user may not look into. */
  #findForeign(
    own: readonly Located[],
    ownIds: ReadonlySet<string | undefined>,
    members: readonly ProcessNotice[],
    owners: Owners,
  ): { found: Located[]; unread: ProcessNotice[] } {
    const strangers: ProcessNotice[] = members.filter(({ groups }) => !ownIds.has(groups.at(-1)));
    const earlier: Map<string, Mapper> = this.#mappers;
    this.#mappers = new Map();
    const byPid = new Map<number, Mapper>();
    for (const [pid, ledgers] of this.#survey.ledgers) if (ledgers.length > 0) byPid.set(pid, { pid, ledgers });
    const unread: ProcessNotice[] = [];
    for (const notice of strangers.toSorted((a, b) => a.arrivalMs - b.arrivalMs)) {
      const mapper: Mapper | undefined = earlier.get(notice.id) ?? findMapper(notice, owners);
      if (mapper) {
        this.#mappers.set(notice.id, mapper);
        byPid.set(mapper.pid, mapper);
      } else unread.push(notice);
    }
    if (byPid.size === 0) return { found: [], unread };
    const foreign = new ForeignGroups(owners.processes, own);
    for (const [pid, mapper] of byPid) {
      if (!foreign.add(pid, mapper.ledgers).some((each) => foreign.lacksUser(each))) continue;
      // A running process joins its user's group when root first sets a limit for users.
      mapper.ledgers = readMappings(pid)?.ledgers ?? mapper.ledgers;
      foreign.add(pid, mapper.ledgers);
    }
    return { found: foreign.found, unread };
  }
}
