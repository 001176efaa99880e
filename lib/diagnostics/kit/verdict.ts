import type { Check, StageRecord, Verdict } from './types';

export const withOutcome = (checks: readonly Check[], outcome: Check['outcome']): Check[] =>
  checks.filter((check) => check.outcome === outcome);

export function verdictOf({ checks, cutOff, left }: StageRecord): Verdict {
  if (withOutcome(checks, 'failed').length) return 'failed';
  if (cutOff) return 'cut off';
  const passed = withOutcome(checks, 'passed').length;
  if (!passed) return 'not run';
  return passed === checks.length && !left.length ? 'passed' : 'passed in part';
}
