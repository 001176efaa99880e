import type { Stage } from './types';

export const DEFAULT_MINUTES = 20;

/** Kept back from each limit, for ending a stage's processes. */
const ENDING_MS = 8000;

type Minutes = Pick<Stage, 'minutes' | 'mostMinutes'>;

/** How long a stage may run. The time that is left is divided with the later ones, so no stage can starve them. */
export function stageBudgetMs(
  stage: Minutes,
  later: readonly Minutes[],
  totalMinutes: number,
  spentMs: number,
): number {
  const sum = later.reduce((total, { minutes }) => total + minutes, stage.minutes);
  const partMs = ((totalMinutes * 60_000 - spentMs - ENDING_MS) * stage.minutes) / sum;
  const mostMs = stage.mostMinutes * 60_000 * Math.max(1, totalMinutes / DEFAULT_MINUTES) - ENDING_MS;
  return Math.max(0, Math.floor(Math.min(partMs, mostMs)));
}
