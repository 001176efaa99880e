import { readFileSync } from 'node:fs';
import type { z } from 'zod';
import { VgpuError } from '../../core/errors';
import { lazySchema } from '../../core/lazy';
import { noiseBetween } from './statistics';
import { type BenchResult, type Figures, OURS, type Regression, type RowResult } from './types';
import { formatValue } from './units';

const schema = lazySchema((z) => {
  const figures = z.object({
    outcome: z.literal('ok'),
    rounds: z.number().min(1),
    figure: z.number(),
    spread: z.number().min(0),
  });

  return z.object({
    format: z.literal(1),
    simulated: z.boolean(),
    hardware: z.object({ cpu: z.string(), gpu: z.string(), driver: z.string() }),
    rows: z.array(
      z.object({
        id: z.string(),
        cells: z.record(z.string(), z.union([figures, z.object({ outcome: z.string(), detail: z.string() })])),
      }),
    ),
  });
});

/** As much of an earlier result as a comparison needs. */
export type Baseline = z.infer<ReturnType<typeof schema>>;

/** Two runs differ by more than the rounds of one run show. */
const DRIFT = 0.2;

export function readBaseline(path: string): Baseline {
  const refuse = (why: string): VgpuError =>
    new VgpuError('USAGE', `The baseline ${path} ${why}. Make one with: vgpu-ctl bench --json > FILE`);
  let data: unknown;
  try {
    data = JSON.parse(new TextDecoder().decode(readFileSync(path)));
  } catch (error) {
    throw refuse(
      error instanceof SyntaxError ? 'is not JSON' : `can't be read (${(error as NodeJS.ErrnoException).code})`,
    );
  }
  const parsed = schema().safeParse(data);
  if (parsed.success) return parsed.data;
  throw refuse(`is not a result of this version's bench (at "${parsed.error.issues[0]?.path.join('.')}")`);
}

/** Refuses a baseline that could only pass, before anything is measured. */
export function checkBaseline(baseline: Baseline, simulated: boolean, ids: readonly string[]): void {
  if (baseline.simulated !== simulated) {
    const [where, fix] = baseline.simulated ? ['the simulator', 'Add'] : ['a GPU', 'Leave out'];
    throw new VgpuError('USAGE', `The baseline was measured on ${where}. ${fix} --simulate, or give another baseline.`);
  }
  if (!baseline.rows.some(({ id, cells }) => ids.includes(id) && cells[OURS]?.outcome === 'ok')) {
    throw new VgpuError(
      'USAGE',
      'The baseline has a figure for none of the chosen rows. Choose the rows that it was made with.',
    );
  }
}

function regression(row: RowResult, before: Pick<Figures, 'rounds' | 'figure' | 'spread'>): string | undefined {
  const now = row.cells[OURS];
  if (!now) return undefined;
  if (now.outcome !== 'ok') return `${now.outcome} (${now.detail})`;
  // To hold more is worse only past the limit.
  const limit = row.section === 'holding' && row.target && 'atMost' in row.target ? row.target.atMost : undefined;
  const noise = noiseBetween(now, before);
  const allowed =
    limit === undefined
      ? before.figure + noise + DRIFT * Math.abs(before.figure) + row.resolution
      : Math.max(limit, before.figure);
  if (now.figure <= allowed) return undefined;
  const [was, is, most] = [before.figure, now.figure, allowed].map((value) => formatValue(value, row.unit));
  return `was ${was}, is ${is}; up to ${most} would pass`;
}

/** Compares vgpu-ctl's figures, in the rows that the baseline measured. */
export function compare(result: BenchResult, baseline: Baseline): NonNullable<BenchResult['comparison']> {
  const regressions: Regression[] = [];
  let rows = 0;
  for (const row of result.rows) {
    const before = baseline.rows.find(({ id }) => id === row.id)?.cells[OURS];
    if (!before || !('figure' in before)) continue;
    rows++;
    const text = regression(row, before);
    if (text) regressions.push({ id: row.id, text });
  }
  const sameHardware = (['cpu', 'gpu', 'driver'] as const).every(
    (key) => baseline.hardware[key] === result.hardware[key],
  );
  return { rows, sameHardware, regressions };
}
