/** A running total at a time, in seconds since the load began. */
export type Sample = readonly [seconds: number, total: number];

/** The total at a time, on the straight line between the samples around it. */
export function totalAt(samples: readonly Sample[], seconds: number): number {
  const next = samples.findIndex(([at]) => at >= seconds);
  const [before, after] = next < 0 ? [samples.at(-1), undefined] : [samples[next - 1], samples[next]];
  if (!before || !after) return (before ?? after)?.[1] ?? 0;
  return before[1] + ((after[1] - before[1]) * (seconds - before[0])) / (after[0] - before[0]);
}

/** How fast the sum of several totals grew, per second. */
export function rate(series: readonly (readonly Sample[])[], from: number, to: number): number {
  return series.reduce((sum, samples) => sum + totalAt(samples, to) - totalAt(samples, from), 0) / (to - from);
}

const STEPS_PER_SECOND = 10;

/** The start of every window of this length between two times, a tenth of a second apart. */
export function windowStarts(from: number, to: number, length: number): number[] {
  const count = Math.floor((to - from - length) * STEPS_PER_SECOND + 1e-6) + 1;
  return Array.from({ length: Math.max(count, 0) }, (_, step) => from + step / STEPS_PER_SECOND);
}
