// Which of the processes that NVML lists are not under the shim.
import type { ProcessNotice, Reading } from '../../core/addon';
import type { ProcessFacts } from '../../core/processes';
import type { Mappings } from '../../quota/groups/foreign';
import type { Owners } from './owners';
import type { OutsideProcess } from './types';

export interface Outside {
  processes: OutsideProcess[];
  bytes: number | null;
}

export interface Evidence {
  owners: Owners;
  /** From before NVML was asked and from after, so that no process that began or ended meanwhile is missed. */
  notices: readonly ProcessNotice[];
  /** The ids of those that were there both times. */
  lasting: ReadonlySet<string>;
  mappingsOf(pid: number): Mappings | undefined;
  /** The PIDs under which NVML may list a notice's owner. */
  pidsOf(notice: ProcessNotice): number[];
}

/** MPS lists its server with all its clients' memory, and gVisor lists its first process with everyone's. */
const standsForOthers = ({ pid, name }: ProcessFacts): boolean => pid === 1 || name.startsWith('nvidia-cuda-mps');

export function findOutside(uuid: string, listed: Reading['processes'], evidence: Evidence): Outside {
  if (!listed) return { processes: [], bytes: null };
  const { owners, notices, lasting, mappingsOf, pidsOf } = evidence;
  const figures = new Map<number, number | null>(listed.map(({ pid, usedBytes }) => [pid, usedBytes]));
  const others = new Map(figures);
  // What is under the shim, but listed under no PID that is known to be its own.
  let unmatchedBytes = 0;
  const unmatchedPids = new Set<number | undefined>();
  for (const notice of notices) {
    const pids: number[] = pidsOf(notice).filter((pid) => figures.has(pid));
    for (const pid of pids) others.delete(pid);
    if (pids.length > 0 || !lasting.has(notice.id)) continue;
    unmatchedPids.add(notice.pid);
    unmatchedBytes += notice.cards.find((card) => card.uuid === uuid)?.usedBytes ?? 0;
  }

  const processes: OutsideProcess[] = [];
  let bytes = 0;
  let uncertainBytes = 0;
  for (const [nvmlPid, usedBytes] of others) {
    const mappings: Mappings | undefined = mappingsOf(nvmlPid);
    if (mappings?.ledgers.length) continue;
    // In a container NVML may give the host's PIDs, which here are other processes' or nobody's.
    const here: ProcessFacts | undefined = owners.processes.get(nvmlPid);
    const found: ProcessFacts | undefined = mappings?.hasDriver === false ? undefined : here;
    // Containers' processes that can't be inspected look alike, if they have one PID and user inside.
    const mayBeOurs: boolean = !mappings && unmatchedPids.has(found?.innerPid);
    if (unmatchedBytes > 0 && (!found || mayBeOurs || standsForOthers(found))) {
      uncertainBytes += usedBytes ?? 0;
      continue;
    }
    bytes += usedBytes ?? 0;
    processes.push({ uuid, nvmlPid, usedBytes, ...owners.ofProcess(found) });
  }
  const hasFigures: boolean = figures.size === 0 || [...figures.values()].some(Boolean);
  return {
    processes: processes.sort((a, b) => (b.usedBytes ?? 0) - (a.usedBytes ?? 0)),
    bytes: hasFigures ? bytes + Math.max(0, uncertainBytes - unmatchedBytes) : null,
  };
}
