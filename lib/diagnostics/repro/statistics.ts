// Exact methods, since a repro has too few runs for the normal approximation.

/** The chance of being wrong that every interval, test and proof here accepts. */
export const ALPHA = 0.05;

export interface Rate {
  count: number;
  runs: number;
  rate: number;
  /** The 95% Clopper-Pearson interval. */
  low: number;
  high: number;
}

const logFactorials: number[] = [0];

function logFactorial(n: number): number {
  for (let i = logFactorials.length; i <= n; i++) logFactorials.push((logFactorials[i - 1] ?? 0) + Math.log(i));
  return logFactorials[n] ?? 0;
}

function logChoose(n: number, k: number): number {
  return logFactorial(n) - logFactorial(k) - logFactorial(n - k);
}

/** The rate at which `count` or more events in `runs` would have only half of ALPHA as their chance. */
function lowerBound(count: number, runs: number): number {
  if (count === 0) return 0;
  let [low, high] = [0, 1];
  while (high - low > 1e-12) {
    const rate = (low + high) / 2;
    let tail = 0;
    for (let k = count; k <= runs; k++)
      tail += Math.exp(logChoose(runs, k) + k * Math.log(rate) + (runs - k) * Math.log1p(-rate));
    if (tail < ALPHA / 2) low = rate;
    else high = rate;
  }
  return low;
}

export function rateOf(count: number, runs: number): Rate {
  return {
    count,
    runs,
    rate: runs && count / runs,
    low: lowerBound(count, runs),
    high: 1 - lowerBound(runs - count, runs),
  };
}

/** Fisher's exact test, two-sided: the chance of a split this uneven if both have the same true rate. */
export function pValue(a: Pick<Rate, 'count' | 'runs'>, b: Pick<Rate, 'count' | 'runs'>): number {
  const events = a.count + b.count;
  const chance = (inA: number): number =>
    Math.exp(logChoose(a.runs, inA) + logChoose(b.runs, events - inA) - logChoose(a.runs + b.runs, events));
  const seen = chance(a.count) * (1 + 1e-7);
  let sum = 0;
  for (let inA = Math.max(0, events - b.runs); inA <= Math.min(a.runs, events); inA++) {
    if (chance(inA) <= seen) sum += chance(inA);
  }
  return Math.min(sum, 1);
}

/** How many clean runs in a row a command that still fails at `rate` would give only by a chance of ALPHA. */
export function cleanRunsToProve(rate: number): number {
  return Math.max(1, Math.ceil(Math.log(ALPHA) / Math.log1p(-rate)));
}
