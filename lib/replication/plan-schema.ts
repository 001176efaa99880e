// The shape of a clone plan, with a message for each way to get it wrong.
import type { z } from 'zod';
import { lazySchema, type Zod } from '../core/lazy';
import { MAX_ROWS } from './layout';
import { backends } from './scene';

export function describeValue(value: unknown): string {
  if (Array.isArray(value)) return 'a list';
  if (typeof value === 'object' && value !== null) return 'an object';
  return JSON.stringify(typeof value === 'string' ? value.slice(0, 120) : value) ?? 'nothing';
}

function expected(what: string): { error: (issue: { input?: unknown }) => string } {
  return { error: ({ input }): string => `expected ${what}, found ${describeValue(input)}` };
}

/** An object whose keys may come in any letter case, `cloneMask` for `clone_mask` included. Others are kept. */
function fields<Shape extends z.ZodRawShape>(
  z: Zod,
  shape: Shape,
): z.ZodType<z.output<z.ZodObject<Shape, z.core.$loose>>> {
  const fold = (key: string): string => key.toLowerCase().replace(/[\s_-]/g, '');
  const known = new Map(Object.keys(shape).map((key) => [fold(key), key]));
  return z.preprocess(
    (value) =>
      typeof value === 'object' && value !== null && !Array.isArray(value)
        ? Object.fromEntries(Object.entries(value).map(([key, field]) => [known.get(fold(key)) ?? key, field]))
        : value,
    z.looseObject(shape, expected(`an object with ${Object.keys(shape).slice(0, 3).join(', ')}`)),
  );
}

export const planSchemas = lazySchema((z) => {
  const wholeNumber = z.int(expected('a whole number')).min(0, expected('a whole number from 0 up'));
  const primPath = z.string(expected('a prim path')).trim().min(1, expected('a prim path'));
  const flag = z.literal([true, false, 0, 1], expected('true or false')).transform(Boolean).nullish();

  const context = z
    .string(expected('the name of a cloning context'))
    .transform((name) => /(\w+?)(?:replicatecontext)?\W*$/.exec(name.slice(-64).toLowerCase())?.[1] ?? name)
    .pipe(z.enum([...backends, 'physics', 'usd'], expected('physics, usd or a class such as UsdReplicateContext')));

  const assetShape = {
    name: z.string(expected('a name')).trim().nullish(),
    rows: z.array(wholeNumber, expected('a list of row numbers')),
    cloning_contexts: z.array(context, expected('a list of cloning contexts, or null')).nullish(),
    spawned: flag,
  };

  const planShape = {
    sources: z
      .array(primPath, expected('a list of prim paths'))
      .max(MAX_ROWS, `a plan may have ${MAX_ROWS} rows at most`),
    destinations: z.array(
      primPath.refine(
        (path) => path.split('{}').length === 2,
        expected('a template with one {} where the env id goes'),
      ),
      expected('a list of path templates'),
    ),
    // Its cells, millions of them, are checked in the one pass that reads them.
    clone_mask: z.array(z.custom<unknown[]>(Array.isArray, expected('a list')), expected('a list of rows')),
    env_ids: z.array(wholeNumber, expected('a list of env ids')).nullish(),
    assets: z.array(fields(z, assetShape), expected('a list of assets')).nullish(),
    backend: z
      .string(expected('a name'))
      .trim()
      .toLowerCase()
      .pipe(z.enum(backends, expected(backends.join(' or '))))
      .nullish(),
    kit: flag,
    replicate_physics: flag,
    cloning_contexts: z
      .never('give them for each asset, as "assets": [{"rows": [0], "cloning_contexts": ["usd"]}]')
      .optional(),
  };

  return { schema: fields(z, planShape), planShape, assetShape, placeOf: z.core.toDotPath };
});

export type CheckedPlan = z.output<ReturnType<typeof planSchemas>['schema']>;
