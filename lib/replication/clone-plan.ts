import { VgpuError } from '../core/errors';
import { MAX_ENVS } from './layout';
import { type CheckedPlan, describeValue, planSchemas } from './plan-schema';
import { type Asset, assetsByDestination, type Backend, ownEnv, type Row, runsUnderKit, type Scene } from './scene';

/** Isaac Lab's `ClonePlan`, under its own names, and the settings that decide how it is carried out. */
export interface ClonePlan {
  sources: readonly string[];
  /** Each with `{}` where the env id goes. */
  destinations: readonly string[];
  /** A row for each source, a column for each env. */
  clone_mask: readonly (readonly (boolean | number)[])[];
  /** Default: 0, 1, 2 and so on. */
  env_ids?: readonly number[] | null;
  /** Rows that no entry names clone through the backend's default. */
  assets?: readonly ClonePlanAsset[] | null;
  /** Default `physx`. */
  backend?: Backend | null;
  /** Whether Newton runs under Kit. Default false. */
  kit?: boolean | null;
  /** Default true. */
  replicate_physics?: boolean | null;
}

export interface ClonePlanAsset {
  name?: string | null;
  rows: readonly number[];
  /** `physics`, `usd`, or Isaac Lab's class names. Absent or null: the backend's default. */
  cloning_contexts?: readonly string[] | null;
  /** Whether its cfg has a spawner, which under Kit adds USD to its contexts. */
  spawned?: boolean | null;
}

function invalid(place: string, problem: string): never {
  throw new VgpuError('USAGE', `${place}: ${problem}`);
}

/** Fields of Isaac Lab's plan that have no bearing on replication calls. */
const irrelevantKeys: readonly string[] = ['positions', 'cfg_rows', 'env_template', 'global_paths'];

function columnsById(envIds: readonly number[]): Map<number, number> {
  const columns = new Map<number, number>();
  envIds.forEach((id, column) => {
    if (columns.has(id))
      invalid(`env_ids[${column}]`, `env ${id} is also env_ids[${columns.get(id)}]; list each env once`);
    columns.set(id, column);
  });
  return columns;
}

function countSelected(mask: readonly unknown[], row: number): number {
  let selected = 0;
  for (let column = 0; column < mask.length; column++) {
    const cell = mask[column];
    if (cell === false || cell === 0) continue;
    if (cell !== true && cell !== 1)
      invalid(`clone_mask[${row}][${column}]`, `expected true, false, 1 or 0, found ${describeValue(cell)}`);
    selected++;
  }
  return selected;
}

function readRows(plan: CheckedPlan, envIds: readonly number[]): Row[] {
  for (const key of ['destinations', 'clone_mask'] as const) {
    if (plan[key].length !== plan.sources.length) {
      invalid(key, `has ${plan[key].length} entries, but sources has ${plan.sources.length}; give one for each source`);
    }
  }
  const columns = columnsById(envIds);
  return plan.clone_mask.map((mask, row): Row => {
    if (mask.length !== envIds.length) {
      const reference = plan.env_ids ? 'env_ids' : 'clone_mask[0]';
      invalid(
        `clone_mask[${row}]`,
        `has ${mask.length} entries, but ${reference} has ${envIds.length}; give one for each env`,
      );
    }
    const source = plan.sources[row] ?? '';
    const destination = plan.destinations[row] ?? '';
    const ownColumn = columns.get(ownEnv(source, destination) ?? -1);
    return {
      source,
      destination,
      envs: countSelected(mask, row),
      firstEnv: envIds[mask.findIndex(Boolean)],
      selectsOwnEnv: ownColumn !== undefined && Boolean(mask[ownColumn]),
    };
  });
}

function readAssets(plan: CheckedPlan, rows: readonly Row[], backend: Backend): Asset[] {
  const listed = (plan.assets ?? []).map((asset, index): Asset => {
    const outOfRange = asset.rows.findIndex((row) => row >= rows.length);
    if (outOfRange >= 0) {
      invalid(
        `assets[${index}].rows[${outOfRange}]`,
        `there is no row ${asset.rows[outOfRange]}; the plan has ${rows.length}, counted from 0`,
      );
    }
    return {
      name: asset.name || (rows[asset.rows[0] ?? -1]?.destination ?? `assets[${index}]`),
      rows: [...new Set(asset.rows)],
      contexts: asset.cloning_contexts?.map((name) => (name === 'physics' ? backend : name)),
      spawned: asset.spawned ?? undefined,
    };
  });
  const listedRows = new Set(listed.flatMap((asset) => asset.rows));
  return [...listed, ...assetsByDestination(rows, (row) => !listedRows.has(row))];
}

function unknownKeys(plan: CheckedPlan): string[] {
  const { planShape, assetShape } = planSchemas();
  const unknownIn = (object: object, shape: object): string[] =>
    Object.keys(object).filter((key) => !Object.hasOwn(shape, key));
  return [
    ...unknownIn(plan, planShape).filter((key) => !irrelevantKeys.includes(key)),
    ...new Set(plan.assets?.flatMap((asset) => unknownIn(asset, assetShape).map((key) => `assets[].${key}`))),
  ];
}

/** Checks a plan of unknown shape. Each error names its place in the plan. */
export function sceneOfPlan(input: unknown): { scene: Scene; unknownKeys: string[] } {
  const { schema, placeOf } = planSchemas();
  const { data: plan, error } = schema.safeParse(input);
  if (!plan) invalid(placeOf(error.issues[0]?.path ?? []) || 'the plan', error.issues[0]?.message ?? 'is invalid');

  const envs = plan.env_ids?.length ?? plan.clone_mask[0]?.length ?? 0;
  if (envs > MAX_ENVS) invalid('the plan', `has ${envs} envs; the most that can be checked is ${MAX_ENVS}`);
  const rows = readRows(plan, plan.env_ids ?? Array.from({ length: envs }, (_, id) => id));
  const backend = plan.backend ?? 'physx';
  const scene: Scene = {
    rows,
    envs,
    assets: readAssets(plan, rows, backend),
    backend,
    kit: runsUnderKit(backend, plan.kit ?? undefined),
    replicatePhysics: plan.replicate_physics ?? true,
  };
  return { scene, unknownKeys: unknownKeys(plan) };
}
