import type { Figures } from './types';

/** One subject's result in one round. */
export interface Measurement {
  value: number;
  p99?: number;
  note?: string;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

/** The least value that this part of them do not exceed. */
export function percentile(values: readonly number[], percent: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil((values.length * percent) / 100) - 1] ?? Number.NaN;
}

/** The median absolute deviation, scaled to equal the standard deviation of a normal distribution. */
export function spread(values: readonly number[]): number {
  const centre = median(values);
  return 1.4826 * median(values.map((value) => Math.abs(value - centre)));
}

type Scatter = Pick<Figures, 'spread' | 'rounds'>;

/** The standard error of a figure, which is a median. */
export function uncertainty({ spread: deviation, rounds }: Scatter): number {
  return (1.2533 * deviation) / Math.sqrt(rounds);
}

/** Three standard errors of the difference between two figures. */
export function noiseBetween(a: Scatter, b: Scatter): number {
  return 3 * Math.hypot(uncertainty(a), uncertainty(b));
}

/** With `plain`, each round is set against the same round with no shim, so that the machine's drift cancels. */
export function summarise(rounds: readonly Measurement[], plain?: readonly Measurement[]): Figures {
  const figures = rounds.map(({ value }, round) => value - (plain?.[round]?.value ?? 0));
  const tails = rounds.flatMap(({ p99 }) => p99 ?? []);
  return {
    outcome: 'ok',
    rounds: rounds.length,
    median: median(rounds.map(({ value }) => value)),
    figure: median(figures),
    spread: spread(figures),
    p99: tails.length ? median(tails) : undefined,
    note: rounds.toSorted((a, b) => a.value - b.value)[Math.floor(rounds.length / 2)]?.note,
  };
}
