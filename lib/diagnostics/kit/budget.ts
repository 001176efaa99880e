import type { Stage } from './types';

export const DEFAULT_MINUTES = 20;

/** Kept back from each limit, for ending a stage's processes. */
const ENDING_MS = 8000;

type Share = Pick<Stage, 'minutes' | 'mostMinutes'>;

/** How long a stage may run. The time that is left is shared with the later ones, so no stage can starve them. */
export function stageBudgetMs(stage: Share, later: readonly Share[], totalMinutes: number, spentMs: number): number {
  const shares = later.reduce((sum, { minutes }) => sum + minutes, stage.minutes);
  const shareMs = ((totalMinutes * 60_000 - spentMs - ENDING_MS) * stage.minutes) / shares;
  const mostMs = stage.mostMinutes * 60_000 * Math.max(1, totalMinutes / DEFAULT_MINUTES) - ENDING_MS;
  return Math.max(0, Math.floor(Math.min(shareMs, mostMs)));
}
