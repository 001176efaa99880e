import type { Priority } from './addon/types';

export const PRIORITIES: Record<Priority, number> = { low: -1, normal: 0, high: 1 };

/** Of a group and those above it, the lowest priority that is set. */
export function lowestPriority(groups: readonly { priority: Priority | null }[]): Priority {
  const set: Priority[] = groups.flatMap(({ priority }) => priority ?? []);
  return set.sort((a, b) => PRIORITIES[a] - PRIORITIES[b])[0] ?? 'normal';
}
