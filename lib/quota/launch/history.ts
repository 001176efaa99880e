// A card's use over a launch's time, from the histories in the launch's records.
import type { History } from '../../core/addon';
import type { Stretch } from './types';

const MOST_STRETCHES = 256;

function stretchesOf({ startMs, stepMs, steps }: History, launchMs: number): Stretch[] {
  return steps.flatMap(({ usedBytes, kindBytes, limitBytes, refusals, wasPastLimit }, position) => {
    if (usedBytes === 0 && limitBytes === null && refusals === 0) return [];
    const fromMs: number = startMs - launchMs + position * stepMs;
    const kinds = Object.fromEntries(Object.entries(kindBytes).filter(([, bytes]) => bytes > 0));
    return { fromMs, toMs: fromMs + stepMs, usedBytes, kindBytes: kinds, limitBytes, refusals, wasPastLimit };
  });
}

function combine(first: Stretch, second: Stretch): Stretch {
  return {
    ...(second.usedBytes >= first.usedBytes ? second : first),
    fromMs: first.fromMs,
    toMs: Math.max(first.toMs, second.toMs),
    refusals: first.refusals + second.refusals,
    wasPastLimit: first.wasPastLimit || second.wasPastLimit,
  };
}

function joinWhere(stretches: readonly Stretch[], belong: (first: Stretch, second: Stretch) => boolean): Stretch[] {
  const joined: Stretch[] = [];
  for (const stretch of stretches) {
    const last: Stretch | undefined = joined.at(-1);
    if (last && belong(last, stretch)) joined[joined.length - 1] = combine(last, stretch);
    else joined.push(stretch);
  }
  return joined;
}

/** One with a refusal stays apart, to show when that came. */
function continues(first: Stretch, second: Stretch): boolean {
  const figures = ({ kindBytes, limitBytes, wasPastLimit }: Stretch): string =>
    JSON.stringify([kindBytes, limitBytes, wasPastLimit]);
  return first.toMs === second.fromMs && first.refusals + second.refusals === 0 && figures(first) === figures(second);
}

/** The histories are all of one card. Their last steps reach past their ends, and the clock may have been set. */
export function joinHistories(histories: readonly History[], launchMs: number, durationMs: number): Stretch[] {
  const within = (ms: number): number => Math.min(Math.max(ms, 0), durationMs);
  const all: Stretch[] = histories
    .flatMap((history) => stretchesOf(history, launchMs))
    .sort((a, b) => a.fromMs - b.fromMs)
    .map((stretch, position, sorted) => {
      const toMs: number = Math.min(stretch.toMs, sorted[position + 1]?.fromMs ?? Infinity);
      return { ...stretch, fromMs: within(stretch.fromMs), toMs: within(toMs) };
    });
  const distinct: Stretch[] = joinWhere(all, continues);
  if (distinct.length <= MOST_STRETCHES) return distinct;
  const part = ({ fromMs }: Stretch): number => Math.floor((fromMs * MOST_STRETCHES) / (durationMs + 1));
  return joinWhere(distinct, (first, second) => part(first) === part(second));
}
