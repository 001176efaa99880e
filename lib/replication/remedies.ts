import { cycledRows, type VariantSet } from './layout';
import { type PolicyName, type PolicyOutcomes, policyNames, policyOutcomes, safePolicies } from './policies';
import { unclonedAssets } from './routes';
import { assetsByDestination, type Row, type Scene } from './scene';

/** One change that ends the exposure. A change of layout or setting has been put through the planner. */
export type Remedy = { description: string; safeUnder: PolicyName[] } & (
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

function safeWhenCycled(assets: readonly CycledAsset[], envs: number): PolicyName[] {
  const rows = cycledRows(assets, envs).filter((_, index) => assets[index]?.usesPhysx);
  return safePolicies(policyOutcomes(rows.flat(), envs));
}

/** Changes of the env count and of the variant count, the smallest first. */
function sizeRemedies(assets: readonly CycledAsset[], envs: number, safeNow: number): Remedy[] {
  const most = assets.reduce((largest, asset) => Math.max(largest, asset.variants), 1);
  const fastest = assets.findLast((asset) => asset.variants > 1)?.variants ?? 1;
  const withEnvs = (count: number): Remedy & { factor: number } => ({
    change: 'envs',
    envs: count,
    description: `use ${count} envs in place of ${envs}`,
    safeUnder: safeWhenCycled(assets, count),
    factor: Math.max(count / envs, envs / count),
  });
  const withVariants = (count: number): Remedy & { factor: number } => ({
    change: 'variants',
    variants: count,
    description: `use ${count} ${count === 1 ? 'variant' : 'variants'} in place of ${most}`,
    safeUnder: safeWhenCycled(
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
    let best = safeNow;
    return kind
      .sort((a, b) => a.factor - b.factor)
      .filter(({ safeUnder }) => {
        const isBetter = safeUnder.length > best;
        best = Math.max(best, safeUnder.length);
        return isBetter;
      });
  });
  return helpful.sort((a, b) => a.factor - b.factor).map(({ factor: _, ...remedy }) => remedy);
}

/** What would make an exposed scene safe. Changes that hold under every policy come first, the nearest leading. */
export function findRemedies(scene: Scene, physxRows: readonly Row[], outcomes: PolicyOutcomes): Remedy[] {
  const safeNow = safePolicies(outcomes);
  if (safeNow.length === policyNames.length) return [];

  const cycle = cycledAssets(scene, new Set(physxRows));
  const remedies: Remedy[] = cycle
    ? sizeRemedies(cycle, scene.envs, safeNow.length)
    : [{ change: 'mask', description: 'give each self-only row a second env', safeUnder: [...policyNames] }];

  const lostAssets = unclonedAssets({ ...scene, replicatePhysics: false }).filter(
    (asset) => asset.cause === 'replicate_physics' && asset.missingCopies > 0,
  );
  const addUsd =
    lostAssets.length > 0 ? `, and add UsdReplicateContext to ${lostAssets.map(({ asset }) => asset).join(', ')}` : '';
  remedies.push({
    change: 'replicate_physics',
    description: `set replicate_physics=False${addUsd}`,
    safeUnder: [...policyNames],
  });

  if (safeNow.length > 0) {
    remedies.push({
      change: 'isaac-lab',
      description: `use an Isaac Lab with the ${safeNow[0]} policy`,
      safeUnder: safeNow,
    });
  }
  return remedies.sort((a, b) => b.safeUnder.length - a.safeUnder.length);
}
