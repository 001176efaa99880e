import { GiB, KiB, MiB, type WorkloadArguments, WorkloadError } from '../../../harness';
import type { Measurement } from '../statistics';
import { type Row, runJob, type Timing, timeOf } from './row';

const shared = { section: 'process', added: true } as const;

const MODULE_BYTES: number = 128 * MiB;
const PATIENCE_SECONDS = 10;

/** Measures by one field of what a job prints. */
function fieldOf<Field extends string>(job: string, field: Field, options?: WorkloadArguments): Row['measure'] {
  return async (turn) => ({ value: (await runJob<Record<Field, number>>(turn, job, options))[field] });
}

export const processRows: Row[] = [
  {
    ...shared,
    id: 'start',
    title: 'start of a process that uses no GPU',
    unit: 'ns',
    resolution: 10_000,
    target: { atMost: 200_000 },
    measure: async (turn): Promise<Measurement> => timeOf(turn, await runJob<Timing>(turn, 'start'), 'cpuNs'),
  },
  {
    ...shared,
    id: 'first-kernel',
    title: 'from loading the driver to the first kernel',
    unit: 'ns',
    resolution: 100_000,
    measure: async (turn): Promise<Measurement> => timeOf(turn, await runJob<Timing>(turn, 'first')),
  },
  {
    ...shared,
    id: 'idle',
    title: 'CPU of an idle GPU process',
    unit: 'percent',
    resolution: 0.02,
    target: { atMost: 0.5 },
    rounds: 3,
    sleeps: true,
    measure: fieldOf('idle', 'percent'),
  },
  {
    ...shared,
    id: 'idle-crowd',
    title: 'CPU of an idle GPU process, group of 1,024',
    unit: 'percent',
    resolution: 0.05,
    target: { atMost: 0.5 },
    rounds: 1,
    slow: 5,
    wide: true,
    machine: { contextBytes: 4 * MiB },
    obstacle: ({ simulated }): string | undefined => (simulated ? undefined : 'no card holds that many contexts'),
    measure: fieldOf('idle', 'percent', { idle: 1023, budgetUs: 2e6 }),
  },
  {
    ...shared,
    id: 'unseen',
    title: "longest delay before a module's memory counts",
    unit: 'ns',
    added: false,
    subjects: 'shims',
    resolution: 50e6,
    rounds: 3,
    sleeps: true,
    measure: async (turn): Promise<Measurement> => {
      const options = { bytes: MODULE_BYTES, budgetUs: PATIENCE_SECONDS * 1e6 };
      const line = await runJob<{ wallNs: number; counted: number }>(turn, 'unseen', options, { memoryBytes: 2 * GiB });
      if (line.counted) return { value: line.wallNs };
      throw new WorkloadError('not limiting', `a module's memory did not count within ${PATIENCE_SECONDS} s`);
    },
  },
  {
    ...shared,
    id: 'host-memory',
    title: 'host memory of a GPU process',
    unit: 'bytes',
    resolution: 64 * KiB,
    target: { atMost: MiB },
    rounds: 5,
    measure: fieldOf('memory', 'bytes'),
  },
  ...(
    [
      ['host-memory-small', 'host memory for each of 100,000 blocks of 4 KiB', 100_000, 4 * KiB],
      ['host-memory-large', 'host memory for each of 2,500 blocks of 2 MiB', 2500, 2 * MiB],
    ] as const
  ).map(
    ([id, title, live, liveBytes]): Row => ({
      ...shared,
      id,
      title,
      unit: 'bytes',
      resolution: 4,
      target: { atMost: 64 },
      rounds: 1,
      obstacle: ({ card }) => (live * liveBytes > card.freeBytes / 2 ? 'the card is too small' : undefined),
      measure: fieldOf('memory', 'bytesEach', { live, liveBytes }),
    }),
  ),
];
