// Checking the options of a job, as far as that needs no card.
import { addon } from '../core/addon';
import { VgpuError } from '../core/errors';
import { parseTime } from '../core/times';
import { parseMemory } from '../quota/limits/values';
import type { PlacementOptions } from './types';

/** As many as a notice can name. */
export const MOST_CARDS = 16;

const DEFAULT_GRACE_SECONDS = 30;

export interface ReserveTerms {
  /** As `parseMemory` spells it. */
  size: string;
  cardsWanted: number;
  /** Null unless it is preemptible. */
  graceMs: number | null;
  waitMs: number | null;
}

function usage(message: string): never {
  throw new VgpuError('USAGE', message);
}

function parseSize(reserve: string | number): string {
  const fix = 'give a size such as 6GiB or 25%';
  if (/^(none|deny|0+)$/i.test(String(reserve).trim())) usage(`'${reserve}' reserves nothing; ${fix}`);
  try {
    const size: string = parseMemory(reserve);
    return addon().parseMemory(size).amount > 0 ? size : usage(`'${reserve}' reserves nothing; ${fix}`);
  } catch (error) {
    if (!(error instanceof VgpuError)) throw error;
    // A limit may be either of these, but a reserve may not.
    return usage(`--reserve: ${error.message.replace(', or none or deny', '')}`);
  }
}

/** Null for a job with no reserve. */
export function parseTerms(options: PlacementOptions): ReserveTerms | null {
  const { reserve, cards = 1, preemptible, grace, wait } = options;
  if (reserve === undefined) {
    for (const name of ['cards', 'preemptible', 'grace', 'wait'] as const)
      if (options[name] !== undefined && options[name] !== false)
        usage(`--${name} is for a job in the queue; add --reserve SIZE`);
    return null;
  }
  if (!/^[1-9]\d*$/.test(String(cards)) || Number(cards) > MOST_CARDS)
    usage(`--cards takes a count from 1 to ${MOST_CARDS}, not '${cards}'; to name cards, use --device`);
  if (grace !== undefined && !preemptible) usage('--grace is for a job that gives way; add --preemptible');
  return {
    size: parseSize(reserve),
    cardsWanted: Number(cards),
    graceMs: preemptible ? parseTime('grace', grace ?? DEFAULT_GRACE_SECONDS) : null,
    waitMs: wait === undefined ? null : parseTime('wait', wait),
  };
}
