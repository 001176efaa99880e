import { setTimeout as sleep } from 'node:timers/promises';
import { VgpuError } from '../../../core/errors';
import { shimPath, workloadPath } from '../../../core/paths';
import {
  newGroup,
  type Sandbox,
  type SandboxOptions,
  type Workload,
  WorkloadError,
  withSandbox,
  workloadArguments,
} from '../../../harness';
import type { ShimGroup, ShimLibrary } from '../../../harness/peers';
import { rate, type Sample, windowStarts } from './windows';

export interface LoadGroup {
  /** Ours by default. Null is no shim. */
  library?: ShimLibrary | null;
  /** A strict cap. */
  computePercent?: number;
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
  /** In each graph. Default: 8. */
  graphKernels?: number;
  /** Wait for the card after this many launches. Default: never, or after each under `dutyPercent`. */
  burst?: number;
  /** Rest after each burst, so that each process needs only this share of the card. */
  dutyPercent?: number;
  /** Start this long after the others. */
  afterSeconds?: number;
}

interface RunningLoad {
  sandbox: Sandbox;
  /** For each group: the variables that load its shim, `VGPU_LEDGER` among ours, and the PIDs started so far. */
  groups: { variables: NodeJS.ProcessEnv; pids: number[] }[];
  /** Resolves this long after the load began. */
  at(seconds: number): Promise<void>;
}

export interface LoadOptions extends SandboxOptions {
  groups: readonly LoadGroup[];
  /** Default: 5. */
  seconds?: number;
  /** Runs beside the load, to change a limit or signal a process. With it, a process that SIGKILL ends is no error. */
  during?(load: RunningLoad): void | Promise<void>;
}

/** What a group got. A share is the percentage of wall time for which its work occupied the card. */
interface LoadResult {
  /** The share in each 3 s window after the group's first second. */
  windows: number[];
  /** Over all the time after its first second. */
  share: number;
  launchesPerSecond: number;
  /** The share between two times, in seconds since the load began. */
  shareBetween(from: number, to: number): number;
}

interface Progress {
  nowNs: number;
  launches: number;
  busyNs: number;
}

const SETTLE_SECONDS = 1;
const WINDOW_SECONDS = 3;
const SAMPLE_MS = 100;

const clockSeconds = (): number => Number(process.hrtime.bigint()) / 1e9;

function startProcesses(sandbox: Sandbox, shim: ShimGroup | undefined, group: LoadGroup): Workload<Progress>[] {
  const { kernelsUs, streams, call, perThread, graphKernels, burst, dutyPercent: duty } = group;
  const kernelsNs = kernelsUs?.map((us) => Math.round(us * 1000)).join(',');
  const words = workloadArguments({
    kernelsNs,
    streams,
    call,
    perThread: perThread ? 1 : 0,
    graphKernels,
    burst,
    duty,
  });
  return Array.from({ length: group.processes ?? 1 }, () =>
    sandbox.start<Progress>([workloadPath('load'), ...words], { group: shim, variables: group.variables }),
  );
}

function summarise(busy: Sample[][], launches: Sample[][], from: number, to: number): LoadResult {
  const shareBetween = (start: number, end: number): number => rate(busy, start, end) / 1e7;
  return {
    windows: windowStarts(from, to, WINDOW_SECONDS).map((start) => shareBetween(start, start + WINDOW_SECONDS)),
    share: shareBetween(from, to),
    launchesPerSecond: rate(launches, from, to),
    shareBetween,
  };
}

/**
 * Runs groups of kernels on one card of a sandbox, and gives what each got. The figures are never a shim's: they are the
 * simulator's truth or, on a GPU, the time that the kernels counted on the card's own clock.
 */
export async function runLoadOn(
  sandbox: Sandbox,
  options: Omit<LoadOptions, keyof SandboxOptions>,
): Promise<LoadResult[]> {
  const { seconds = 5, during } = options;
  if (options.groups.some(({ afterSeconds = 0 }) => !(seconds > afterSeconds + SETTLE_SECONDS))) {
    throw new VgpuError('USAGE', `Each group must run for more than ${SETTLE_SECONDS} s. Raise seconds.`);
  }
  const groups = await Promise.all(
    options.groups.map(async (group) => {
      const { library = { path: shimPath, kind: 'vgpu-ctl' }, computePercent, afterSeconds = 0 } = group;
      const shim = await newGroup(sandbox, library, { computePercent });
      return { group, shim, afterSeconds, workloads: [] as Workload<Progress>[], pids: [] as number[] };
    }),
  );

  let failure: unknown;
  const startDue = (now: number): void => {
    for (const { group, shim, afterSeconds, workloads, pids } of groups) {
      if (workloads.length || afterSeconds > now) continue;
      workloads.push(...startProcesses(sandbox, shim, group));
      for (const workload of workloads) {
        pids.push(workload.pid);
        void workload.failure().then((error) => {
          if (!during || error?.message !== 'SIGKILL')
            failure ??= error ?? new WorkloadError('failed', 'it ended early');
        });
      }
    }
  };
  startDue(0);
  await Promise.all(groups.flatMap(({ workloads }) => workloads.map((workload) => workload.next())));

  const origin = clockSeconds();
  const at = (time: number): Promise<void> => sleep(Math.max(0, origin + time - clockSeconds()) * 1000);
  const running = { sandbox, groups: groups.map(({ shim, pids }) => ({ variables: shim?.variables ?? {}, pids })), at };
  const beside = (async (): Promise<void> => during?.(running))().catch((error: unknown) => {
    failure ??= error;
  });

  const truths = new Map<number, Sample[]>();
  for (let now = 0; now < seconds + SAMPLE_MS / 1000; await sleep(SAMPLE_MS)) {
    now = clockSeconds() - origin;
    if (failure) throw failure;
    startDue(now);
    const truth = sandbox.machine?.truth();
    for (const { pid, busyNs } of truth?.cards[0]?.processes ?? []) {
      truths.set(pid, [...(truths.get(pid) ?? []), [(truth?.nowNs ?? 0) / 1e9 - origin, busyNs]]);
    }
  }
  await beside;
  if (failure) throw failure;

  const reported = (workload: Workload<Progress>, key: keyof Progress): Sample[] =>
    workload.lines.map((line) => [line.nowNs / 1e9 - origin, line[key]]);
  return groups.map(({ workloads, afterSeconds }) =>
    summarise(
      workloads.map((workload) => truths.get(workload.pid) ?? reported(workload, 'busyNs')),
      workloads.map((workload) => reported(workload, 'launches')),
      afterSeconds + SETTLE_SECONDS,
      seconds,
    ),
  );
}

/** `runLoadOn` a sandbox of its own. */
export function runLoad(options: LoadOptions): Promise<LoadResult[]> {
  const timeoutMs = 60_000 + (options.seconds ?? 0) * 1000;
  return withSandbox({ timeoutMs, ...options }, (sandbox) => runLoadOn(sandbox, options));
}
