import { workloadPath } from '../../../core/paths';
import {
  type CardFacts,
  MiB,
  newGroup,
  type Sandbox,
  type WorkloadArguments,
  WorkloadError,
  workloadArguments,
} from '../../../harness';
import type { Limits, ShimLibrary } from '../../../harness/peers';
import type { MachineOptions } from '../../../harness/simulator';
import type { Measurement } from '../statistics';
import type { RowResult } from '../types';

/** What the rows are fitted to. */
export interface Site {
  simulated: boolean;
  card: CardFacts;
  /** The card's Vulkan side, if it has one and a chosen row may need it. */
  vulkan?: { uuid: string; heapBytes: number; env?: Record<string, string> };
}

/** One subject's turn in one round. */
export interface Turn extends Site {
  sandbox: Sandbox;
  /** Null is no shim. */
  library: ShimLibrary | null;
  /** The path of task-spooler's command, where that is the subject. */
  spooler?: string;
}

export interface Row extends Omit<RowResult, 'cells' | 'verdict'> {
  /** Left out of the default run. */
  wide?: boolean;
  /** Default: no shim, and every shim. */
  subjects?: 'shims' | 'plain and ours' | 'queues';
  /** It is about groups that share a card, so nvshare, which limits nothing else, takes part. */
  hasNeighbours?: boolean;
  /** The most rounds that it is worth. */
  rounds?: number;
  /** It mostly sleeps, so on the simulator its subjects can run at once. */
  sleeps?: boolean;
  /** How many times longer than the others it may take. */
  slow?: number;
  machine?: MachineOptions;
  /** Why it can't run here, if it can't. */
  obstacle?(site: Site): string | undefined;
  measure(turn: Turn): Promise<Measurement>;
}

/** Runs a program that says whether it found a limit in force, and insists on the right answer. */
export async function runLimited<Line>(
  { sandbox, library, card }: Turn,
  argv: string[],
  limits: Limits = {},
): Promise<Line> {
  const { memoryBytes = Math.floor((card.freeBytes * 3) / 4 / MiB) * MiB } = limits;
  const group = await newGroup(sandbox, library, { ...limits, memoryBytes });
  const line = await sandbox.start<Line & { limited: number }>([...argv, `limit=${memoryBytes}`], { group }).result();
  if (library && !line.limited) throw new WorkloadError('not limiting', 'its memory limit was not in force');
  if (!library && line.limited) throw new WorkloadError('failed', 'something else limits the card');
  return line;
}

/** Runs a job of the native workload, cuda-shim/workloads/bench. */
export function runJob<Line>(
  turn: Turn,
  job: string,
  options: WorkloadArguments = {},
  limits: Limits = {},
): Promise<Line> {
  return runLimited(turn, [workloadPath('bench'), job, ...workloadArguments(options)], limits);
}

export interface Timing {
  cpuNs: number;
  wallNs: number;
  p99Ns?: number;
}

/** On the simulator all cost is CPU time, which other programs disturb least. On a GPU a call may also wait. */
export function timeOf({ simulated }: Site, timing: Timing, clock?: 'cpuNs' | 'wallNs'): Measurement {
  return { value: timing[clock ?? (simulated ? 'cpuNs' : 'wallNs')], p99: timing.p99Ns };
}
