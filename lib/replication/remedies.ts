import { cycledRows, type VariantSet } from './layout';
import { type PolicyName, type PolicyOutcomes, policiesWith, policyNames, policyOutcomes } from './policies';
import { unclonedAssets } from './routes';
import { assetsByDestination, type Row, type Scene } from './scene';

/** Where a change leaves the scene. It is still exposed under a policy that is in neither list. */
interface Result {
  safeUnder: PolicyName[];
  untestedUnder: PolicyName[];
}

/** One change that helps. A change of layout or setting has been put through the planner. */
export type Remedy = Result & { description: string } & (
    | { change: 'envs'; envs: number }
    | { change: 'variants'; variants: number }
    | { change: 'replicate_physics' | 'mask' | 'isaac-lab' }
  );

interface CycledAsset extends VariantSet {
  usesPhysx: boolean;
}

/** The scene's assets, if its mask is what cycling through their variants gives. Only then can it be resized. */
function cycledAssets(scene: Scene, physxRows: ReadonlySet<Row>): CycledAsset[] | undefined {
  const groups = assetsByDestination(scene.rows).map((asset) => asset.rows.flatMap((index) => scene.rows[index] ?? []));
  const assets = groups.map((rows) => ({
    destination: rows[0]?.destination ?? '',
    variants: rows.length,
    usesPhysx: rows.some((row) => physxRows.has(row)),
  }));
  const cycled = cycledRows(assets, scene.envs).flat();
  const matches = groups.flat().every((row, i) => row.envs === cycled[i]?.envs && row.firstEnv === cycled[i]?.firstEnv);
  return matches ? assets : undefined;
}

function resultOf(physxRows: readonly Row[], envs: number): Result {
  const outcomes: PolicyOutcomes = policyOutcomes(physxRows, envs);
  return { safeUnder: policiesWith('safe', outcomes), untestedUnder: policiesWith('untested', outcomes) };
}

function unexposedCount({ safeUnder, untestedUnder }: Result): number {
  return safeUnder.length + untestedUnder.length;
}

function resultWhenCycled(assets: readonly CycledAsset[], envs: number): Result {
  const rows = cycledRows(assets, envs).filter((_, index) => assets[index]?.usesPhysx);
  return resultOf(rows.flat(), envs);
}

/** Changes of the env count and of the variant count that end the exposure under more policies, the smallest first. */
function sizeRemedies(assets: readonly CycledAsset[], envs: number, now: Result): Remedy[] {
  const most = assets.reduce((largest, asset) => Math.max(largest, asset.variants), 1);
  const fastest = assets.findLast((asset) => asset.variants > 1)?.variants ?? 1;
  const withEnvs = (count: number): Remedy & { factor: number } => ({
    change: 'envs',
    envs: count,
    description: `use ${count} envs in place of ${envs}`,
    ...resultWhenCycled(assets, count),
    factor: Math.max(count / envs, envs / count),
  });
  const withVariants = (count: number): Remedy & { factor: number } => ({
    change: 'variants',
    variants: count,
    description: `use ${count} ${count === 1 ? 'variant' : 'variants'} in place of ${most}`,
    ...resultWhenCycled(
      assets.map((asset) => ({ ...asset, variants: Math.min(asset.variants, count) })),
      envs,
    ),
    factor: most / count,
  });

  // The asset whose variant changes with every env needs two envs for each. Any other asset has a variant with a single
  // env only where the count ends one env into that variant's turn, so one env more or less fixes it.
  const candidates = [
    [envs + 1, envs - 1, fastest, 2 * fastest, 2 * fastest + 1].filter((count) => count > 1).map(withEnvs),
    [envs, Math.floor(envs / 2)].filter((count) => count < most).map(withVariants),
  ];
  const helpful = candidates.flatMap((kind) => {
    let best: number = unexposedCount(now);
    return kind
      .sort((a, b) => a.factor - b.factor)
      .filter((remedy) => {
        const isBetter: boolean = unexposedCount(remedy) > best;
        best = Math.max(best, unexposedCount(remedy));
        return isBetter;
      });
  });
  return helpful.sort((a, b) => a.factor - b.factor).map(({ factor: _, ...remedy }) => remedy);
}

function layoutRemedies(scene: Scene, physxRows: readonly Row[], now: Result): Remedy[] {
  const cycle = cycledAssets(scene, new Set(physxRows));
  if (cycle) return sizeRemedies(cycle, scene.envs, now);
  const widened: Row[] = physxRows.map((row) => (row.envs === 1 ? { ...row, envs: 2 } : row));
  return [{ change: 'mask', description: 'give each self-only row a second env', ...resultOf(widened, scene.envs) }];
}

function withoutReplicator(scene: Scene): Remedy {
  const lostAssets = unclonedAssets({ ...scene, replicatePhysics: false }).filter(
    (asset) => asset.cause === 'replicate_physics' && asset.missingCopies > 0,
  );
  const addUsd =
    lostAssets.length > 0 ? `, and add UsdReplicateContext to ${lostAssets.map(({ asset }) => asset).join(', ')}` : '';
  const description = `set replicate_physics=False${addUsd}`;
  return { change: 'replicate_physics', description, ...resultOf([], scene.envs) };
}

/** What would help a scene that is not safe under every policy: the surest first, and among equals the nearest. */
export function findRemedies(scene: Scene, physxRows: readonly Row[]): Remedy[] {
  const now: Result = resultOf(physxRows, scene.envs);
  if (now.safeUnder.length === policyNames.length) return [];

  const remedies: Remedy[] = [withoutReplicator(scene)];
  if (unexposedCount(now) < policyNames.length) {
    const policy: PolicyName | undefined = now.safeUnder[0] ?? now.untestedUnder[0];
    const description = `use an Isaac Lab with the ${policy} policy${policy === 'copied-rows' ? ', if one is released' : ''}`;
    remedies.push({ change: 'isaac-lab', description, ...now }, ...layoutRemedies(scene, physxRows, now));
  }
  return remedies.sort((a, b) => b.safeUnder.length - a.safeUnder.length || unexposedCount(b) - unexposedCount(a));
}
