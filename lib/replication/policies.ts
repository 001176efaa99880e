import { pathInEnv, type Row } from './scene';

export const policyNames = ['always', 'all-rows', 'used-rows', 'copied-rows'] as const;

/** When a version of Isaac Lab calls PhysX's replicator. docs/replication.md describes each. */
export type PolicyName = (typeof policyNames)[number];

/** `exposed` is the kind of scene that crashed, `safe` the kinds that are known not to, and `untested` all the rest. */
export type Verdict = 'safe' | 'untested' | 'exposed';

/** The only multi-GPU control in the report of the crash made one call. Isaac Lab suspects that something adds up. */
const MOST_SAFE_CALLS = 1;

export interface PolicyOutcome {
  /** Calls of PhysX's replicator. */
  nativeCalls: number;
  /** Those among them whose only target is the source itself: the calls that the crash was seen with. */
  selfOnlyCalls: number;
  exposed: boolean;
  verdict: Verdict;
}

export type PolicyOutcomes = Record<PolicyName, PolicyOutcome>;

/** A row's targets are its envs less its own, unless that leaves none. */
export function targetCount(row: Row): number {
  return row.selectsOwnEnv && row.envs > 1 ? row.envs - 1 : row.envs;
}

export function isSelfOnly(row: Row): boolean {
  return row.envs === 1 && pathInEnv(row.destination, row.firstEnv ?? -1) === row.source;
}

function outcomeOf(nativeCalls: number, selfOnlyCalls: number): PolicyOutcome {
  const exposed: boolean = selfOnlyCalls > 0;
  const verdict: Verdict = exposed ? 'exposed' : nativeCalls > MOST_SAFE_CALLS ? 'untested' : 'safe';
  return { nativeCalls, selfOnlyCalls, exposed, verdict };
}

/** `rows` are those that clone through PhysX, in a scene of `envs` envs. */
export function policyOutcomes(rows: readonly Row[], envs: number): PolicyOutcomes {
  const used = envs > 1 ? rows.filter((row) => row.envs > 0) : [];
  const selfOnly = used.filter(isSelfOnly).length;
  // Isaac Lab began to split a whole env into its assets while it had the `used-rows` policy.
  const parts: number = used.reduce((sum, row) => sum + (row.parts ?? 1), 0);
  return {
    always: outcomeOf(used.length, selfOnly),
    'all-rows': selfOnly === rows.length ? outcomeOf(0, 0) : outcomeOf(used.length, selfOnly),
    'used-rows': selfOnly === used.length ? outcomeOf(0, 0) : outcomeOf(parts, selfOnly),
    'copied-rows': outcomeOf(parts - selfOnly, 0),
  };
}

export function policiesWith(verdict: Verdict, outcomes: PolicyOutcomes): PolicyName[] {
  return policyNames.filter((name) => outcomes[name].verdict === verdict);
}
