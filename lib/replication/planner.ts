import { type ClonePlan, sceneOfPlan } from './clone-plan';
import { type Layout, sceneOfLayout } from './layout';
import {
  isSelfOnly,
  type PolicyName,
  type PolicyOutcomes,
  policiesWith,
  policyOutcomes,
  targetCount,
  type Verdict,
} from './policies';
import { findRemedies, type Remedy } from './remedies';
import { type Route, routeOf, rowContexts, type UnclonedAsset, unclonedAssets } from './routes';
import type { Backend, Scene } from './scene';

export interface ReplicationReport {
  /** Whether any policy makes a self-only call. */
  exposed: boolean;
  exposedUnder: PolicyName[];
  /** The worst of the policies' verdicts. */
  verdict: Verdict;
  policies: PolicyOutcomes;
  /** Why Isaac Lab's fix, which skips the replicator when all rows are self-only, does not apply. Zero if it does. */
  fixMissedBy: { copiedRows: number; unusedRows: number };
  uncloned: UnclonedAsset[];
  remedies: Remedy[];
  envs: number;
  backend: Backend;
  replicatePhysics: boolean;
  assets: { name: string; rows: number; selfOnlyRows: number; route: Route }[];
  rows: { source: string; destination: string; targets: number; selfOnly: boolean; route: Route }[];
  /** Keys of the plan that mean nothing to the planner: perhaps misspelt. */
  unknownKeys: string[];
}

const WORST_FIRST: readonly Verdict[] = ['exposed', 'untested'];

function analyse(scene: Scene, unknownKeys: string[]): ReplicationReport {
  const contexts = rowContexts(scene);
  const rows = scene.rows.map((row, index) => ({
    source: row.source,
    destination: row.destination,
    targets: targetCount(row),
    selfOnly: isSelfOnly(row),
    route: routeOf([contexts[index]]),
  }));
  const physxRows = scene.rows.filter((_, index) => contexts[index]?.has('physx'));
  const policies = policyOutcomes(physxRows, scene.envs);
  const exposedUnder = policiesWith('exposed', policies);
  const fixed = policies['all-rows'];
  return {
    exposed: exposedUnder.length > 0,
    exposedUnder,
    verdict: WORST_FIRST.find((verdict) => policiesWith(verdict, policies).length > 0) ?? 'safe',
    policies,
    fixMissedBy: {
      copiedRows: fixed.exposed ? fixed.nativeCalls - fixed.selfOnlyCalls : 0,
      unusedRows: fixed.exposed ? physxRows.length - fixed.nativeCalls : 0,
    },
    uncloned: unclonedAssets(scene),
    remedies: findRemedies(scene, physxRows),
    envs: scene.envs,
    backend: scene.backend,
    replicatePhysics: scene.replicatePhysics,
    assets: scene.assets.map((asset) => ({
      name: asset.name,
      rows: asset.rows.length,
      selfOnlyRows: asset.rows.filter((index) => rows[index]?.selfOnly).length,
      route: routeOf(asset.rows.map((index) => contexts[index])),
    })),
    rows,
    unknownKeys,
  };
}

/** Works out what Isaac Lab's cloner will do with a plan. The plan is checked, so it may come straight from JSON. */
export function planReplication(plan: ClonePlan): ReplicationReport {
  const { scene, unknownKeys } = sceneOfPlan(plan);
  return analyse(scene, unknownKeys);
}

/** The same for the plan that Isaac Lab would make for a layout. */
export function planLayout(layout: Layout): ReplicationReport {
  return analyse(sceneOfLayout(layout), []);
}
