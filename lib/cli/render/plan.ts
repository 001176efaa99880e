import { plural, safeText } from '../../core/text';
import type { ReplicationReport } from '../../replication/planner';
import { type PolicyName, policiesWith, policyNames } from '../../replication/policies';
import type { Remedy } from '../../replication/remedies';
import type { Route } from '../../replication/routes';
import { formatTable, paragraphs } from './layout';

const LISTED = 12;

const MEANING: Record<PolicyName, string> = {
  always: 'before the fix',
  'all-rows': 'with the fix',
  'used-rows': 'with the fix, and unused rows dropped',
  'copied-rows': 'with self-only rows dropped',
};

const ROUTE: Record<Route, string> = {
  'physics+usd': 'physics and USD',
  physics: 'physics',
  usd: 'USD',
  none: 'nothing',
};

function policyList(policies: readonly PolicyName[]): string {
  return policies.length === policyNames.length ? 'every policy' : new Intl.ListFormat('en-GB').format(policies);
}

function resultOf({ safeUnder, untestedUnder }: Remedy): string {
  const under = (word: string, policies: PolicyName[]): string[] =>
    policies.length > 0 ? [`${word} under ${policyList(policies)}`] : [];
  return [...under('safe', safeUnder), ...under('untested', untestedUnder)].join('; ');
}

function firstFew(lines: string[], most: number = LISTED): string[] {
  return lines.length > most ? [...lines.slice(0, most), `... and ${lines.length - most} more (see --json)`] : lines;
}

function verdict(report: ReplicationReport): string[] {
  const most: number = Math.max(...policyNames.map((name) => report.policies[name].nativeCalls));
  const calls = `${plural(most, 'call')} to the PhysX replicator`;
  if (report.verdict === 'safe') return [`Safe: the scene makes ${calls}, and none that is self-only.`];
  if (report.verdict === 'untested') {
    const untested: PolicyName[] = policiesWith('untested', report.policies);
    const under: string = untested.length < policyNames.length ? ` under ${policyList(untested)}` : '';
    return [
      `UNTESTED${under}: the scene makes ${calls}. None is self-only, as those in the reported crash were.`,
      'But only a scene with one call was shown to pass on several GPUs, and the cause may add up with each call.',
    ];
  }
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
      const { nativeCalls, selfOnlyCalls, verdict: result } = report.policies[name];
      return [name, MEANING[name], nativeCalls, selfOnlyCalls, result];
    }),
  ]);
  const assets = formatTable([
    ['ASSET', 'ROWS', 'SELF-ONLY', 'CLONES THROUGH'],
    ...report.assets.map((asset) => [asset.name, asset.rows, asset.selfOnlyRows, ROUTE[asset.route]]),
  ]);
  const scene = `${plural(report.rows.length, 'row')}, ${plural(report.envs, 'env')}, ${report.backend}, replicate_physics=${report.replicatePhysics}`;
  const remedies = report.remedies.map((remedy) => [remedy.description, resultOf(remedy)]);
  return paragraphs(
    [...verdict(report), ...firstFew(uncloned(report))],
    [policies],
    [scene, ...firstFew(assets.split('\n'), LISTED + 1)],
    remedies.length > 0 ? ['Any one of these helps, the surest first:', formatTable(remedies, '  ')] : [],
  );
}
