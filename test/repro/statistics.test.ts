import { expect, test } from 'vitest';
import { compareRuns } from '../../lib/diagnostics/repro/comparison';
import { cleanRunsToProve, pValue, rateOf } from '../../lib/diagnostics/repro/statistics';

// The expected figures are SciPy's: binomtest(k, n).proportion_ci() and fisher_exact.
test.each([
  [0, 10, 0, 0.308497],
  [1, 4, 0.006309, 0.80588],
  [5, 20, 0.086571, 0.491046],
  [10, 10, 0.691503, 1],
  [500, 10000, 0.04581, 0.054455],
])('%i of %i lies between %f and %f', (count, runs, low, high) => {
  expect(rateOf(count, runs)).toMatchObject({ low: expect.closeTo(low, 5), high: expect.closeTo(high, 5) });
});

test.each([
  [4, 4, 0, 4, 0.028571],
  [1, 10, 11, 14, 0.002759],
  [5, 20, 5, 20, 1],
  [7, 20, 2, 20, 0.127386],
])('%i of %i against %i of %i has p = %f', (a, aRuns, b, bRuns, p) => {
  expect(pValue({ count: a, runs: aRuns }, { count: b, runs: bRuns })).toBeCloseTo(p, 5);
});

test('a crash in 1 run of 4 takes 11 clean runs to rule out', () => {
  expect([0.25, 0.01, 1].map(cleanRunsToProve)).toEqual([11, 299, 1]);
});

function compare(withShim: Record<string, number>, withoutShim: Record<string, number>) {
  const side = (shim, counts) =>
    Object.entries(counts).flatMap(([outcome, count]) => Array(count).fill({ shim, outcome }));
  return compareRuns(
    [...side(true, withShim), ...side(false, withoutShim)].map((run) => ({ ...run, apparentOutcome: run.outcome })),
  );
}

test.each([
  [{ segfault: 4 }, { clean: 4 }, 'more-failures', 1],
  [{ clean: 20 }, { clean: 10, 'driver-out-of-memory': 10 }, 'fewer-failures', 5],
  [{ 'quota-refusal': 6 }, { segfault: 6 }, 'other-failures', 1],
  [{ clean: 14, 'heap-corruption': 6 }, { clean: 16, 'heap-corruption': 4 }, 'none-found', 11],
  [{ segfault: 3 }, { clean: 3 }, 'too-few-runs', 5],
  [{ clean: 10 }, { clean: 10 }, 'none-found', undefined],
])('%j with the shim and %j without is %s', (withShim, withoutShim, effect, cleanRuns) => {
  const { shimEffect, proof } = compare(withShim, withoutShim);
  expect([shimEffect, proof?.cleanRuns]).toEqual([effect, cleanRuns]);
});
