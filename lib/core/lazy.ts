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

/** What the map has for this key. `make` is called only the first time. */
export function remembered<Key, Value>(known: Map<Key, Value>, key: Key, make: (key: Key) => Value): Value {
  if (!known.has(key)) known.set(key, make(key));
  return known.get(key) as Value;
}

/** A function that calls `make` once for each key. */
export function memoised<Key, Value>(make: (key: Key) => Value): (key: Key) => Value {
  const known = new Map<Key, Value>();
  return (key) => remembered(known, key, make);
}
