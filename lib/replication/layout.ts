import type { ZodInt } from 'zod';
import { VgpuError } from '../core/errors';
import { lazySchema } from '../core/lazy';
import {
  type Asset,
  assetsByDestination,
  type Backend,
  backends,
  pathInEnv,
  type Row,
  runsUnderKit,
  type Scene,
} from './scene';

export const MAX_ROWS = 65_536;
export const MAX_ENVS = 1_048_576;

/** A scene of one asset with several variants, and some assets that every env has. */
export interface Layout {
  variants: number;
  envs: number;
  /** Assets with a single variant, such as a robot. Default 0. */
  shared?: number;
  backend?: Backend;
  kit?: boolean;
  replicatePhysics?: boolean;
}

export interface VariantSet {
  destination: string;
  variants: number;
}

/**
 * The rows of each asset when env j takes combination j modulo their count, the last asset's variant changing fastest.
 * A variant's source is the first env that uses it.
 */
export function cycledRows(assets: readonly VariantSet[], envs: number): Row[][] {
  let stride = 1;
  return assets
    .toReversed()
    .map(({ destination, variants }) => {
      const period = stride * variants;
      const rows = Array.from({ length: variants }, (_, variant): Row => {
        const first = variant * stride;
        const inLastPeriod = Math.min(Math.max((envs % period) - first, 0), stride);
        const used = first < envs;
        return {
          source: pathInEnv(destination, used ? first : variant),
          destination,
          envs: Math.floor(envs / period) * stride + inLastPeriod,
          firstEnv: used ? first : undefined,
          selectsOwnEnv: used,
        };
      });
      // A stride past the last env acts like any longer one, and the product would overflow.
      stride = Math.min(period, envs);
      return rows;
    })
    .reverse();
}

const layoutSchema = lazySchema((z) => {
  const count = (least: number, most: number): ZodInt => {
    const error = `must be a whole number from ${least} to ${most}`;
    return z.int({ error }).min(least, { error }).max(most, { error });
  };
  return z.object({
    variants: count(1, MAX_ROWS),
    envs: count(1, MAX_ENVS),
    shared: count(0, MAX_ROWS).default(0),
    backend: z.enum(backends, { error: `must be one of ${backends.join(', ')}` }).default('physx'),
    kit: z.boolean().optional(),
    replicatePhysics: z.boolean().default(true),
  });
});

export function sceneOfLayout(layout: Layout): Scene {
  const { data, error } = layoutSchema().safeParse(layout);
  if (!data) throw new VgpuError('USAGE', `${error.issues[0]?.path.join('.')} ${error.issues[0]?.message}`);
  const { variants, envs, shared, backend, kit, replicatePhysics } = data;

  const root = '/World/envs/env_{}';
  const sets = Array.from(
    { length: shared },
    (_, i): VariantSet => ({ destination: `${root}/Shared_${i}`, variants: 1 }),
  );
  sets.push({ destination: `${root}/Object`, variants });

  // With one variant of everything, the whole env is one row.
  const rows: Row[] = cycledRows(variants === 1 ? [{ destination: root, variants }] : sets, envs)
    .flat()
    .map((row) => (variants === 1 ? { ...row, parts: sets.length } : row));
  const assets: Asset[] =
    variants === 1 ? sets.map((set) => ({ name: set.destination, rows: [0] })) : assetsByDestination(rows);
  return { rows, envs, assets, backend, kit: runsUnderKit(backend, kit), replicatePhysics };
}
