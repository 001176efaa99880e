import type { z } from 'zod';

export type Zod = typeof z;

/** A schema that is built on first use. Loading zod takes longer than loading all of this package. */
export function lazySchema<Schema>(build: (zod: Zod) => Schema): () => Schema {
  let schema: Schema | undefined;
  return (): Schema => {
    schema ??= build(require('zod').z);
    return schema;
  };
}
