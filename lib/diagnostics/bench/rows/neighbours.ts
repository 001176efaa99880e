// Several groups on one card: the shares that they get, and what a low job does to a high one's requests.

import { remembered } from '../../../core/lazy';
import { type CardFacts, WorkloadError } from '../../../harness';
import { Load, type LoadGroup, type LoadResult, SETTLE_SECONDS } from '../load';
import { type Measurement, percentile } from '../statistics';
import { formatValue } from '../units';
import { type Capped, MISS, worstMiss } from './compute';
import type { Row, Turn } from './row';

const LATENCY_SECONDS = 9;
const REQUEST_US = 20_000;

/** The part of a load that makes kernels of about this length. */
export type Kernels = (turn: Turn, us: number) => Promise<Pick<LoadGroup, 'program'> & { kernelsUs: [number] }>;

/** What the rows of one kind of workload have in common. */
export interface Family {
  /** The start of their ids. */
  prefix: string;
  kernels: Kernels;
  shared: Pick<Row, 'section' | 'slow' | 'obstacle'>;
}

type Tenant = Capped & { kernelUs?: number };

export function sharesRow({ prefix, kernels, shared }: Family, id: string, title: string, tenants: Tenant[]): Row {
  return {
    ...shared,
    ...MISS,
    id: `${prefix}-${id}`,
    title: `worst miss: ${title}`,
    sleeps: true,
    hasNeighbours: true,
    target: { atMost: 2 },
    measure: async (turn): Promise<Measurement> => {
      const groups: Capped[] = [];
      for (const { kernelUs = 1000, ...tenant } of tenants)
        groups.push({ ...tenant, ...(await kernels(turn, kernelUs)) });
      return worstMiss(turn, groups);
    },
  };
}

/** Requests of 20 kernels or so, with as long a rest after each. */
async function requests(turn: Turn, kernels: Kernels): Promise<LoadGroup> {
  const made = await kernels(turn, 1000);
  return { ...made, burst: Math.max(1, Math.round(REQUEST_US / made.kernelsUs[0])), dutyPercent: 50, timed: true };
}

async function runToEnd({ sandbox }: Turn, groups: LoadGroup[]): Promise<LoadResult[]> {
  const load: Load = await Load.start(sandbox, groups, true);
  const results: LoadResult[] = await load.runUntil(LATENCY_SECONDS);
  for (const workload of load.groups.flatMap(({ workloads }) => workloads)) await workload.kill();
  return results;
}

/** Both figures come from one run for each subject, and all subjects are set against one run of the job alone. */
export function latencyRows({ prefix, kernels, shared }: Family): Row[] {
  const alone = new Map<CardFacts, Promise<number>>();
  const beside = new Map<object, Promise<LoadResult[]>>();

  const measureAlone = async (turn: Turn): Promise<number> => {
    const [result] = await runToEnd(turn, [{ ...(await requests(turn, kernels)), library: null }]);
    if (result?.burstsNs.length) return percentile(result.burstsNs, 99);
    throw new WorkloadError('failed', 'no request ended, even with the card to itself');
  };
  const runBeside = (turn: Turn): Promise<LoadResult[]> =>
    remembered(beside, turn.library ?? turn.card, async () =>
      runToEnd(turn, [
        { ...(await kernels(turn, 200)), library: turn.library, priority: 'low' },
        { ...(await requests(turn, kernels)), library: turn.library, priority: 'high' },
      ]),
    );

  const common = { ...shared, unit: 'percent', added: false, resolution: 2, rounds: 1, hasNeighbours: true } as const;
  const latency: Row = {
    ...common,
    id: `${prefix}-latency`,
    title: "added to a high job's p99, beside a low job",
    target: { atMost: 4 },
    measure: async (turn): Promise<Measurement> => {
      const aloneNs: number = await remembered(alone, turn.card, () => measureAlone(turn));
      const burstsNs: number[] = (await runBeside(turn))[1]?.burstsNs ?? [];
      const ns: number = burstsNs.length ? percentile(burstsNs, 99) : 1e9 * (LATENCY_SECONDS - SETTLE_SECONDS);
      const took: string = `${burstsNs.length ? '' : 'none ended in '}${formatValue(ns, 'ns')}`;
      return { value: 100 * (ns / aloneNs - 1), note: `${took}, against ${formatValue(aloneNs, 'ns')} alone` };
    },
  };
  const idle: Row = {
    ...common,
    id: `${prefix}-idle`,
    title: "the card's idle time under those two jobs",
    target: { atMost: 5 },
    measure: async (turn): Promise<Measurement> => {
      const [low = 0, high = 0] = (await runBeside(turn)).map(({ share }) => share);
      return { value: Math.max(0, 100 - low - high), note: `high got ${high.toFixed(0)}%, low ${low.toFixed(0)}%` };
    },
  };
  return [latency, idle];
}

/** Caps of 20, 60 and 60% ask for more than the card has. The first is met, and the others share the rest equally. */
export const overbookedRow = (family: Family): Row =>
  sharesRow(family, 'overbooked', '20, 60 and 60%, where 20, 40 and 40 are due', [
    { computePercent: 20 },
    { computePercent: 60, duePercent: 40 },
    { computePercent: 60, duePercent: 40, processes: 3 },
  ]);

const native: Family = {
  prefix: 'beside',
  kernels: async (_, us) => ({ kernelsUs: [us] }),
  shared: { section: 'neighbours', slow: 2 },
};

export const neighbourRows: Row[] = [
  {
    ...sharesRow(native, 'no-samples', '30 and 60%, no utilisation from NVML', [
      { computePercent: 30 },
      { computePercent: 60 },
    ]),
    machine: { utilization: false },
    obstacle: ({ simulated }) => (simulated ? undefined : "only the simulator's NVML can be made to give no samples"),
  },
  overbookedRow(native),
  {
    ...sharesRow(native, 'four', '10, 15, 25 and 40%, kernels of 0.1 to 20 ms', [
      { computePercent: 10, kernelUs: 100 },
      { computePercent: 15, kernelUs: 20_000 },
      { computePercent: 25 },
      { computePercent: 40, kernelUs: 5000 },
    ]),
    wide: true,
  },
  ...latencyRows(native),
];
