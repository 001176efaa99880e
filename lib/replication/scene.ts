export const backends = ['physx', 'newton', 'ovphysx'] as const;
export type Backend = (typeof backends)[number];

/** One way to clone: a physics backend's own replication, or copies of the USD prims. */
export type CloningContext = Backend | 'usd';

/** A row of a clone plan, with its mask reduced to what the cloner's decisions depend on. */
export interface Row {
  source: string;
  destination: string;
  /** How many envs the mask selects. */
  envs: number;
  /** The id of the first of them. */
  firstEnv: number | undefined;
  /** Whether the env that the source lies in is among them. */
  selectsOwnEnv: boolean;
  /** Of a row that is a whole env: how many rows a cloner with one for each asset makes of it. */
  parts?: number;
}

export interface Asset {
  name: string;
  rows: number[];
  /** Absent: the backend's default. */
  contexts?: CloningContext[];
  /** Whether its cfg has a spawner, which under Kit adds USD. Absent: the default has USD, a list is complete. */
  spawned?: boolean;
}

/** A checked clone plan. Every row belongs to at least one asset. */
export interface Scene {
  rows: Row[];
  envs: number;
  assets: Asset[];
  backend: Backend;
  kit: boolean;
  replicatePhysics: boolean;
}

/** PhysX runs only under Kit and OvPhysX only without it. Newton does both, and is taken to be without. */
export function runsUnderKit(backend: Backend, stated: boolean | undefined): boolean {
  return backend === 'newton' ? (stated ?? false) : backend === 'physx';
}

export function pathInEnv(destination: string, env: number): string {
  return destination.replace('{}', String(env));
}

/** The env that `source` lies in, if it is an instance of `destination`. */
export function ownEnv(source: string, destination: string): number | undefined {
  const [before = '', after = ''] = destination.split('{}');
  if (!source.startsWith(before) || !source.endsWith(after)) return undefined;
  const id = source.slice(before.length, source.length - after.length);
  return /^\d+$/.test(id) ? Number(id) : undefined;
}

/** The chosen rows, as one asset for each destination, with the backend's default contexts. */
export function assetsByDestination(rows: readonly Row[], isChosen: (index: number) => boolean = () => true): Asset[] {
  const assets = new Map<string, Asset>();
  rows.forEach(({ destination }, index) => {
    if (!isChosen(index)) return;
    const asset = assets.get(destination) ?? { name: destination, rows: [] };
    asset.rows.push(index);
    assets.set(destination, asset);
  });
  return [...assets.values()];
}
