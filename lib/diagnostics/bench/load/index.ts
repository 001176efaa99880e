// Runs groups of kernels on one card, and gives what each got. The figures are never a shim's: they are the simulator's
// truth or, on a GPU, the time that the kernels counted on the card's own clock.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Priority } from '../../../core/addon';
import { shimPath, workloadPath } from '../../../core/paths';
import { newGroup, type Sandbox, type Workload, WorkloadError, workloadArguments } from '../../../harness';
import type { ShimLibrary } from '../../../harness/peers';
import { rate, type Sample, windowStarts } from './windows';

export interface LoadGroup {
  /** Ours by default. Null is no shim. */
  library?: ShimLibrary | null;
  /** A strict cap. */
  computePercent?: number;
  priority?: Priority;
  /** In place of the native workload: one that takes its arguments, and prints as it does. */
  program?: string[];
  /** Added last, as for another `GPU_CORE_UTILIZATION_POLICY`. */
  variables?: NodeJS.ProcessEnv;
  processes?: number;
  /** The kernels' lengths, used in turn. Default: 1 ms. */
  kernelsUs?: readonly number[];
  /** Default: 1. With 0, launches go to the default stream. */
  streams?: number;
  call?: 'plain' | 'extended' | 'cooperative' | 'graph';
  /** Use the call's `_ptsz` form. */
  perThread?: boolean;
  /** Wait for the card after this many launches. Default: never, or after each under `dutyPercent`. */
  burst?: number;
  /** Rest after each burst, so that each process needs only this share of the card. */
  dutyPercent?: number;
  /** Time each burst. */
  timed?: boolean;
}

interface RunningGroup {
  /** Those that load its shim, `VGPU_LEDGER` among ours. */
  variables: NodeJS.ProcessEnv | undefined;
  workloads: Workload<Progress | Burst>[];
}

/** What a group got. A share is the percentage of wall time for which its work occupied the card. */
export interface LoadResult {
  /** The share in each 3 s window after the group's first second. */
  windows: number[];
  /** Over all the time after its first second. */
  share: number;
  launchesPerSecond: number;
  /** How long each timed burst took, of those that ended after its first second. */
  burstsNs: number[];
}

interface Progress {
  nowNs: number;
  launches: number;
  busyNs: number;
}

interface Burst {
  nowNs: number;
  burstNs: number;
}

export const SETTLE_SECONDS = 1;
const WINDOW_SECONDS = 3;
const SAMPLE_MS = 100;

const clockSeconds = (): number => Number(process.hrtime.bigint()) / 1e9;

export class Load {
  readonly groups: RunningGroup[] = [];
  #origin: number | undefined;

  private constructor(private readonly sandbox: Sandbox) {}

  /** The load begins once all these groups' processes have. With `inOrder`, each has begun before the next starts. */
  static async start(sandbox: Sandbox, groups: readonly LoadGroup[], inOrder = false): Promise<Load> {
    const load = new Load(sandbox);
    for (const batch of inOrder ? groups.map((group) => [group]) : [groups]) {
      const first: number = load.groups.length;
      for (const group of batch) await load.add(group);
      await Promise.all(load.groups.slice(first).flatMap(({ workloads }) => workloads.map((each) => each.next())));
    }
    load.#origin = clockSeconds();
    return load;
  }

  /** Since it began. */
  get seconds(): number {
    return this.#origin === undefined ? 0 : clockSeconds() - this.#origin;
  }

  async add(settings: LoadGroup): Promise<void> {
    const { library = { path: shimPath, kind: 'vgpu-ctl' }, computePercent, variables, processes = 1 } = settings;
    const { kernelsUs, streams, call, perThread, burst, dutyPercent: duty, timed } = settings;
    const { priority, program = [workloadPath('load')] } = settings;
    const group = await newGroup(this.sandbox, library, { computePercent, priority });
    const kernelsNs = kernelsUs?.map((us) => Math.round(us * 1000)).join(',');
    const words = workloadArguments({
      kernelsNs,
      streams,
      call,
      perThread: perThread ? 1 : 0,
      burst,
      duty,
      timed: timed ? 1 : 0,
    });
    const start = (): Workload<Progress | Burst> => this.sandbox.start([...program, ...words], { group, variables });
    const workloads = Array.from({ length: processes }, start);
    this.groups.push({ variables: group?.variables, workloads });
  }

  /** Throws if a process ends meanwhile. */
  async runUntil(end: number): Promise<LoadResult[]> {
    const sample = (nowNs: number, total: number): Sample => [nowNs / 1e9 - (this.#origin ?? 0), total];
    const truths = new Map<number, Sample[]>();
    for (let now = 0; now < end + SAMPLE_MS / 1000; await sleep(SAMPLE_MS)) {
      now = this.seconds;
      for (const workload of this.groups.flatMap(({ workloads }) => workloads)) {
        if (workload.isRunning) continue;
        throw (await workload.failure()) ?? new WorkloadError('failed', 'it ended early');
      }
      const truth = this.sandbox.machine?.truth();
      for (const { pid, busyNs } of truth?.cards[0]?.processes ?? [])
        truths.set(pid, [...(truths.get(pid) ?? []), sample(truth?.nowNs ?? 0, busyNs)]);
    }

    return this.groups.map(({ workloads }) => {
      const from = SETTLE_SECONDS;
      const progress = workloads.map(({ pid, lines }) => ({ pid, lines: lines.filter((line) => 'busyNs' in line) }));
      const bursts: Burst[] = workloads.flatMap(({ lines }) => lines.filter((line) => 'burstNs' in line));
      const busy = progress.map(({ pid, lines }) => truths.get(pid) ?? lines.map((at) => sample(at.nowNs, at.busyNs)));
      const launches = progress.map(({ lines }) => lines.map((at) => sample(at.nowNs, at.launches)));
      const shareBetween = (start: number, stop: number): number => rate(busy, start, stop) / 1e7;
      return {
        windows: windowStarts(from, end, WINDOW_SECONDS).map((start) => shareBetween(start, start + WINDOW_SECONDS)),
        share: shareBetween(from, end),
        launchesPerSecond: rate(launches, from, end),
        burstsNs: bursts.flatMap(({ nowNs, burstNs }) => (sample(nowNs, 0)[0] >= from ? burstNs : [])),
      };
    });
  }
}
