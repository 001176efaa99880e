// A launch may lower the limits that it inherits, but never raise them.
import { formatSize } from '../../core/text';
import type { MachineCard } from '../groups/describe';
import type { GroupCard, LimitSource } from '../groups/types';
import {
  COMPUTE_VARIABLE,
  MEMORY_VARIABLE,
  memoryBytes,
  NO_COMPUTE_LIMIT,
  POLICY_VARIABLE,
  parseCompute,
} from '../limits/values';
import type { LaunchEnvironment } from './types';

interface Resource {
  name: 'memory' | 'compute';
  /** Gives an idle group its limit, and in a busy one caps the process. */
  variable: string;
  /** Only ever caps the process. */
  capVariable: string;
  limit: 'memoryLimitBytes' | 'computeLimitPercent';
  /** Infinity for no limit. */
  amount(given: string | number, card: GroupCard): number;
  format(amount: number): string;
}

export const MEMORY: Resource = {
  name: 'memory',
  variable: MEMORY_VARIABLE,
  capVariable: 'VGPU_CAP_MEMORY',
  limit: 'memoryLimitBytes',
  amount: (given, card) => memoryBytes(given, card.cardBytes ?? 0) ?? Number.POSITIVE_INFINITY,
  format: formatSize,
};

export const COMPUTE: Resource = {
  name: 'compute',
  variable: COMPUTE_VARIABLE,
  capVariable: 'VGPU_CAP_COMPUTE',
  limit: 'computeLimitPercent',
  amount: (given) => parseCompute(given) % NO_COMPUTE_LIMIT || Number.POSITIVE_INFINITY,
  format: (percent) => `${percent}%`,
};

interface LimitFrom {
  /** Infinity for no limit. */
  amount: number;
  source: LimitSource | 'an enclosing run' | null;
}

/** The lowest limit on a process started with `env`. `card` must have been read with that environment. */
export function lowestLimit(resource: Resource, card: GroupCard, env: NodeJS.ProcessEnv): LimitFrom {
  const cap: string | undefined = env[resource.capVariable];
  const none: number = Number.POSITIVE_INFINITY;
  const all: LimitFrom[] = [
    { amount: card[resource.limit] ?? none, source: card[`${resource.name}Source`] },
    { amount: card.environmentCap?.[resource.limit] ?? none, source: 'environment' },
    { amount: cap ? resource.amount(cap, card) : none, source: 'an enclosing run' },
  ];
  return all.reduce((lowest, each) => (each.amount < lowest.amount ? each : lowest));
}

interface Inherited {
  env: NodeJS.ProcessEnv;
  cards: readonly MachineCard[];
  /** What a process started with `env` would get on them. */
  limits: readonly GroupCard[];
  /** Whether the group's own limits are to be left as they are. */
  enclosed: boolean;
}

/** The variables that give a command this limit, and a note for each lower one that stays. */
export function limitVariables(
  resource: Resource,
  value: string | number,
  { env, cards, limits, enclosed }: Inherited,
): Pick<LaunchEnvironment, 'changes' | 'notes'> {
  const lower = limits.flatMap((card) => {
    const index: number | undefined = cards.find(({ uuid }) => uuid === card.uuid)?.index;
    const held: LimitFrom = lowestLimit(resource, card, env);
    return index !== undefined && held.amount < resource.amount(value, card) ? { index, ...held } : [];
  });
  const notes: string[] = lower.map(
    ({ index, amount, source }) =>
      `card ${index} stays at its lower ${resource.name} limit of ${resource.format(amount)} (from ${source}).`,
  );
  if (enclosed) {
    const inherited: string | undefined = env[resource.capVariable];
    const kept: boolean =
      !!inherited && limits.some((card) => resource.amount(inherited, card) < resource.amount(value, card));
    return { changes: kept ? {} : { [resource.capVariable]: String(value) }, notes };
  }

  // A limit from any other source holds whatever the environment says, and may be raised later.
  const free = cards.filter(
    (card) => !lower.some(({ index, source }) => index === card.index && source === 'environment'),
  );
  // A card's own variable comes before the general one.
  const names: string[] =
    free.length < cards.length
      ? free.map(({ index }) => `${resource.variable}_${index}`)
      : [resource.variable, ...Object.keys(env).filter((name) => name.startsWith(`${resource.variable}_`))];
  const changes: Record<string, string> = Object.fromEntries(names.map((name) => [name, String(value)]));
  if (resource === COMPUTE && value !== NO_COMPUTE_LIMIT) changes[POLICY_VARIABLE] = 'force';
  return { changes, notes };
}
