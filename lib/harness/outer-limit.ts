import { tryListCards } from '../core/cards';
import { VgpuError } from '../core/errors';
import { resolveTarget, type TargetOptions } from '../core/target';
import { type Level, readPath } from '../quota/groups/path';

/** The groups that a process started here would join, with the limits that it would find on each card. */
export function groupsHere(options: TargetOptions): Level[] {
  return readPath(resolveTarget(options), tryListCards(options).cards);
}

/** Stops work that would take a real card's memory outside the limit that a preloaded shim holds this place to. */
export function refuseToLeaveLimit(options: TargetOptions, what: string, fix: string): void {
  const { preloaded, rival } = resolveTarget(options);
  const shim = preloaded ?? rival;
  if (options.simulate || !shim) return;
  const limited = groupsHere(options).some(({ cards }) => cards.some((card) => card.memoryLimitBytes !== null));
  // Another make of shim may have its limit where we can't read it.
  if (limited || rival)
    throw new VgpuError('FAILED', `${what} would be outside the limit that ${shim} holds here. ${fix}`);
}
