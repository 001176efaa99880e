import { type Outcome, outcomes } from './classify';
import { ALPHA, cleanRunsToProve, pValue, type Rate, rateOf } from './statistics';

export interface RateComparison {
  withShim: Rate;
  withoutShim: Rate;
  /** Fisher's exact test, two-sided. */
  pValue: number;
  differs: boolean;
}

export interface Proof {
  /** The failures that a fix must end: those of all runs, or of the worse side where the two differ. */
  failures: Rate;
  /** Clean runs in a row that show a fix with 95% confidence, if the true rate is the one seen. */
  cleanRuns: number;
  /** The same, if the true rate is at the low end of its interval. */
  cleanRunsAtLowRate: number;
}

export interface Comparison {
  /** Every end but `clean`. */
  failures: RateComparison;
  outcomes: Record<Outcome, RateComparison>;
  /** `too-few-runs`: not even all failing on one side and none on the other would be significant. */
  shimEffect: 'more-failures' | 'fewer-failures' | 'other-failures' | 'none-found' | 'too-few-runs';
  /** Null if nothing failed. */
  proof: Proof | null;
}

function effectOf(failures: RateComparison, kinds: readonly RateComparison[]): Comparison['shimEffect'] {
  const { withShim, withoutShim } = failures;
  if (failures.differs) return withShim.rate > withoutShim.rate ? 'more-failures' : 'fewer-failures';
  if (kinds.some((kind) => kind.differs)) return 'other-failures';
  const starkest = pValue({ count: withShim.runs, runs: withShim.runs }, { count: 0, runs: withoutShim.runs });
  return starkest < ALPHA ? 'none-found' : 'too-few-runs';
}

function proofOf({ withShim, withoutShim, differs }: RateComparison): Proof | null {
  const worse = withShim.rate > withoutShim.rate ? withShim : withoutShim;
  const failures = differs ? worse : rateOf(withShim.count + withoutShim.count, withShim.runs + withoutShim.runs);
  if (failures.count === 0) return null;
  return { failures, cleanRuns: cleanRunsToProve(failures.rate), cleanRunsAtLowRate: cleanRunsToProve(failures.low) };
}

export interface ComparedRun {
  shim: boolean;
  outcome: Outcome;
  /** The outcome without the shim's count of the driver's refusals, which runs without the shim can't have. */
  apparentOutcome: Outcome;
}

export function compareRuns(runs: readonly ComparedRun[]): Comparison {
  const compare = (matches: (outcome: Outcome) => boolean, alpha: number): RateComparison => {
    const rate = (shim: boolean, by: 'outcome' | 'apparentOutcome'): Rate => {
      const side = runs.filter((run) => run.shim === shim);
      return rateOf(side.filter((run) => matches(run[by])).length, side.length);
    };
    // Knowing more about one side's failures does not make them different failures.
    const p = pValue(rate(true, 'apparentOutcome'), rate(false, 'apparentOutcome'));
    return { withShim: rate(true, 'outcome'), withoutShim: rate(false, 'outcome'), pValue: p, differs: p < alpha };
  };

  const failures = compare((outcome) => outcome !== 'clean', ALPHA);
  // Each kind of failure that was seen is one more chance of a fluke, so they share ALPHA.
  const seen = new Set(runs.map((run) => run.apparentOutcome).filter((outcome) => outcome !== 'clean')).size;
  const byOutcome = Object.fromEntries(
    outcomes.map((kind) => [
      kind,
      compare((outcome) => outcome === kind, kind === 'clean' ? ALPHA : ALPHA / Math.max(seen, 1)),
    ]),
  ) as Comparison['outcomes'];
  return {
    failures,
    outcomes: byOutcome,
    shimEffect: effectOf(failures, Object.values(byOutcome)),
    proof: proofOf(failures),
  };
}
