import { plural, safeText } from '../../core/text';
import type { ReplicationReport } from '../../replication/planner';
import { type PolicyName, policyNames } from '../../replication/policies';
import type { Route } from '../../replication/routes';
import { formatTable, paragraphs } from './layout';

const LISTED = 12;

const MEANING: Record<PolicyName, string> = {
  always: 'before the fix',
  'all-rows': 'with the fix',
  'used-rows': 'with the fix, and unused rows dropped',
};

const ROUTE: Record<Route, string> = {
  'physics+usd': 'physics and USD',
  physics: 'physics',
  usd: 'USD',
  none: 'nothing',
};

function policyList(policies: readonly PolicyName[]): string {
  return policies.length === policyNames.length ? 'every policy' : policies.join(' and ');
}

function firstFew(lines: string[], most: number = LISTED): string[] {
  return lines.length > most ? [...lines.slice(0, most), `... and ${lines.length - most} more (see --json)`] : lines;
}

function verdict(report: ReplicationReport): string[] {
  if (!report.exposed) return ['Not exposed: no policy makes a self-only call to the PhysX replicator.'];
  const { copiedRows, unusedRows } = report.fixMissedBy;
  const skip = "Isaac Lab's fix misses this layout: it skips the replicator only if every row is self-only, and here";
  const lines: string[] = [
    `EXPOSED under ${policyList(report.exposedUnder)}: ${plural(report.policies.always.selfOnlyCalls, 'self-only call')} ` +
      'to the PhysX replicator can abort a multi-GPU run with "double free or corruption".',
    "That is the host's heap: a GPU quota neither causes nor prevents it.",
  ];
  const copied = `${plural(copiedRows, 'row is', 'rows are')} copied to other envs`;
  if (copiedRows) lines.push(`${skip} ${copied} (a shared asset, or a variant used again).`);
  if (unusedRows)
    lines.push(`${skip} ${plural(unusedRows, 'row has', 'rows have')} no env (fewer envs than variants).`);
  return lines;
}

function uncloned(report: ReplicationReport): string[] {
  return report.uncloned.map(({ asset, cause, missingCopies }) => {
    const why =
      cause === 'replicate_physics'
        ? 'replicate_physics=false leaves it no cloning context'
        : 'it has no cloning context';
    return missingCopies === 0
      ? `Not cloned: ${safeText(asset)}: ${why}. No env lacks it, since each source lies in its only env.`
      : `NOT CLONED: ${safeText(asset)} will be missing from ${plural(missingCopies, 'env')}: ${why}. ` +
          'Add UsdReplicateContext to its cloning_contexts.';
  });
}

export function renderPlan(report: ReplicationReport): string {
  const policies = formatTable([
    ['POLICY', 'ISAAC LAB', 'NATIVE CALLS', 'SELF-ONLY', 'RESULT'],
    ...policyNames.map((name) => {
      const { nativeCalls, selfOnlyCalls, exposed } = report.policies[name];
      return [name, MEANING[name], nativeCalls, selfOnlyCalls, exposed ? 'exposed' : 'safe'];
    }),
  ]);
  const assets = formatTable([
    ['ASSET', 'ROWS', 'SELF-ONLY', 'CLONES THROUGH'],
    ...report.assets.map((asset) => [asset.name, asset.rows, asset.selfOnlyRows, ROUTE[asset.route]]),
  ]);
  const scene = `${plural(report.rows.length, 'row')}, ${plural(report.envs, 'env')}, ${report.backend}, replicate_physics=${report.replicatePhysics}`;
  const remedies = report.remedies.map((remedy) => [remedy.description, `safe under ${policyList(remedy.safeUnder)}`]);
  return paragraphs(
    [...verdict(report), ...firstFew(uncloned(report))],
    [policies],
    [scene, ...firstFew(assets.split('\n'), LISTED + 1)],
    remedies.length > 0 ? ['Any one of these avoids it, the nearest first:', formatTable(remedies, '  ')] : [],
  );
}
