import { Load, type LoadGroup, type LoadResult } from '../load';
import type { Measurement } from '../statistics';
import type { Row, Turn } from './row';

const SECONDS = 7;
const MIXED_US: number[] = [20, 5000, 200, 50, 20_000, 1000];

/** What is due to it is its cap, unless the caps ask for more than the card has. */
export type Capped = LoadGroup & { computePercent: number; duePercent?: number };

const shared = { section: 'compute', rounds: 1, sleeps: true, slow: 2 } as const;

/** What the rows that measure a miss of a share have in common. */
export const MISS = { unit: 'points', added: false, resolution: 1.5, rounds: 1, subjects: 'shims' } as const;

/** Of any group in any window, from the share that is due to it. */
export async function worstMiss({ sandbox, library }: Turn, groups: readonly Capped[]): Promise<Measurement> {
  const shimmed = groups.map((group) => ({ ...group, library }));
  const results = await (await Load.start(sandbox, shimmed)).runUntil(SECONDS);
  const misses = groups.flatMap(({ computePercent, duePercent = computePercent }, index) =>
    (results[index] as LoadResult).windows.map((share) => Math.abs(share - duePercent)),
  );
  const ranges = results.map(({ windows }) => `${Math.min(...windows).toFixed(0)}–${Math.max(...windows).toFixed(0)}%`);
  return { value: Math.max(...misses), note: `got ${ranges.join(' and ')}` };
}

function accuracy(id: string, what: string, groups: Capped[], wide = true): Row {
  return {
    ...shared,
    ...MISS,
    id: `share-${id}`,
    title: `${groups.map(({ computePercent }) => `${computePercent}%`).join(' and ')}, ${what}`,
    target: { atMost: 3 },
    wide,
    measure: (turn) => worstMiss(turn, groups),
  };
}

export const computeRows: Row[] = [
  accuracy('50', 'kernels of 1 ms', [{ computePercent: 50 }], false),
  accuracy('mixed', 'kernels of 20 µs to 20 ms', [{ computePercent: 30, kernelsUs: MIXED_US }], false),
  accuracy('two', 'two groups on one card', [{ computePercent: 30 }, { computePercent: 60 }], false),
  accuracy('10', 'kernels of 1 ms', [{ computePercent: 10 }]),
  accuracy('90', 'kernels of 1 ms', [{ computePercent: 90 }]),
  accuracy('short', 'kernels of 20 µs', [{ computePercent: 50, kernelsUs: [20] }]),
  accuracy('long', 'kernels of 50 ms', [{ computePercent: 50, kernelsUs: [50_000] }]),
  accuracy('steps', 'a wait after every 20 kernels', [{ computePercent: 50, burst: 20 }]),
  accuracy('streams', '4 streams', [{ computePercent: 50, streams: 4 }]),
  accuracy('graph', 'graphs', [{ computePercent: 50, call: 'graph' }]),
  accuracy('extended', 'cuLaunchKernelEx_ptsz', [{ computePercent: 50, call: 'extended', perThread: true }]),
  accuracy('cooperative', 'cooperative launches', [{ computePercent: 50, call: 'cooperative' }]),
  accuracy('processes', '8 processes', [{ computePercent: 50, processes: 8 }]),
  {
    ...shared,
    id: 'share-unused',
    title: '50%, time per kernel of a job that needs 30%',
    unit: 'ns',
    added: true,
    resolution: 50_000,
    target: { timesPlain: 1.02 },
    measure: async ({ sandbox, library }): Promise<Measurement> => {
      const groups = [{ library, computePercent: 50, dutyPercent: 30, burst: 5 }];
      const [result] = await (await Load.start(sandbox, groups)).runUntil(SECONDS);
      return { value: 1e9 / Math.max(result?.launchesPerSecond ?? 0, 1 / SECONDS) };
    },
  },
];
