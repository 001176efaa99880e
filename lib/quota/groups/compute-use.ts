// The share of a card that a group uses, where no pacer measures it. The viewer asks NVML, so it costs the jobs nothing.
import { addon, type Reading } from '../../core/addon';
import { memoised } from '../../core/lazy';
import { ProcessTable } from '../../core/processes';
import { fileKey, readMappings } from './foreign';
import { containerKey, mountedContainers } from './pods';
import type { Group, GroupListing, GroupProcess, GroupStatus, Pod } from './types';

type Member = Pick<GroupProcess, 'pid' | 'nvmlPid'>;

/** Some drivers give several samples for a process. */
function meanByPid(samples: NonNullable<Reading['samples']>): Map<number, number> {
  const all = new Map<number, number[]>();
  for (const { pid, busyPercent } of samples) all.set(pid, [...(all.get(pid) ?? []), busyPercent]);
  return new Map([...all].map(([pid, each]) => [pid, each.reduce((sum, one) => sum + one) / each.length]));
}

function ledgerKeys(pid: number): Set<string | undefined> {
  return new Set(readMappings(pid)?.ledgers.map((path) => fileKey(`/proc/${pid}/root${path}`)));
}

/** One card, as NVML showed it. */
class CardUse {
  readonly #listed: Set<number>;
  readonly #percents: Map<number, number>;
  readonly #isIdle: boolean;
  /** Whether a listed process with no sample did no work. It may have its sample under another PID, or none yet. */
  readonly #isComplete: boolean;
  readonly #ledgersOf = memoised(ledgerKeys);
  readonly #containersOf = memoised(mountedContainers);
  readonly #processes: ProcessTable = new ProcessTable();

  constructor({ processes = [], samples, busyPercent }: Reading) {
    this.#listed = new Set(processes.map(({ pid }) => pid));
    this.#percents = meanByPid(samples ?? []);
    const working: number[] = [...this.#percents].flatMap(([pid, percent]) => (percent > 0 ? pid : []));
    this.#isIdle = working.length === 0 && busyPercent === 0;
    this.#isComplete = working.length > 0 && working.every((pid) => this.#listed.has(pid));
  }

  /** Null unless every one of the group's processes on the card is accounted for. */
  percentOf(members: readonly Member[], group?: Group): number | null {
    if (members.length === 0 || this.#isIdle) return 0;
    const pids: number[] = this.#pidsOf(members, group);
    if (pids.length < members.length || (!this.#isComplete && pids.some((pid) => !this.#percents.has(pid))))
      return null;
    const sum: number = pids.reduce((total, pid) => total + (this.#percents.get(pid) ?? 0), 0);
    return Math.min(100, Math.round(10 * sum) / 10);
  }

  /**
   * Newer drivers list a container's processes under other PIDs for its host than for them, so those are found by the
   * ledger that they map, or, since the cluster's exporter may not read that, by their pod. gVisor lists its first process for all.
   */
  #pidsOf(members: readonly Member[], { ledger, pod }: Partial<Group> = {}): number[] {
    const inPod: number[] = pod ? [...this.#listed].filter((pid) => this.#isMember(pid, pod, members)) : [];
    if (inPod.length === members.length) return inPod;
    const named = new Set(members.flatMap(({ nvmlPid }) => (nvmlPid && this.#listed.has(nvmlPid) ? nvmlPid : [])));
    const key: string | undefined = ledger && named.size < members.length ? fileKey(ledger) : undefined;
    return key
      ? [...this.#listed].filter((pid) => named.has(pid) || (pid !== 1 && this.#ledgersOf(pid).has(key)))
      : [...named];
  }

  #isMember(pid: number, pod: Pod, members: readonly Member[]): boolean {
    const ownPid: number = this.#processes.get(pid)?.innerPid ?? pid;
    return members.some((member) => member.pid === ownPid) && this.#containersOf(pid).has(containerKey(pod));
  }
}

/** One answer of NVML's. */
export class ComputeUse {
  readonly #cards: Map<string | null, CardUse>;

  constructor(readings: readonly Reading[] = []) {
    this.#cards = new Map(readings.map((each) => [addon().parseUuid(each.uuid ?? ''), new CardUse(each)]));
  }

  percentOf(uuid: string, members: readonly Member[], group?: Group): number | null {
    return this.#cards.get(uuid)?.percentOf(members, group) ?? null;
  }

  /** Fills in each `computeUsedPercent` that the ledger left null, and that NVML can tell. */
  fill<Listing extends GroupListing>(listing: Listing): Listing {
    for (const group of listing.groups)
      for (const card of group.cards)
        card.computeUsedPercent ??= this.percentOf(card.uuid, holders(group, card.uuid), group);
    return listing;
  }
}

/** A process with no memory on a card has no context there. */
function holders({ processes }: GroupStatus, uuid: string): GroupProcess[] {
  return processes.filter(({ cards }) => cards.some((card) => card.uuid === uuid && card.usedBytes > 0));
}
