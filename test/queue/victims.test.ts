import { expect, test } from 'vitest';
import { Victims } from '../../lib/scheduling/leader/victims';

function passes(...steps: [nowMs: number, wanted: string][]): string[] {
  const victims = new Victims();
  return steps.map(([nowMs, wanted]) => {
    const orders = [...wanted].map((job) => ({ verb: 'leave' as const, job, forJob: 'high' }));
    return victims
      .confirmed(orders, new Set(['high']), nowMs)
      .map(({ job }) => job)
      .join('');
  });
}

test('a passing wish for more victims ends nobody else', () => {
  expect(passes([0, 'ab'], [50, 'bc'], [100, ''], [2500, 'c'])).toEqual(['ab', 'b', '', '']);
});

test('one that lasts does', () => {
  expect(passes([0, 'a'], [100, 'c'], [1100, 'c'], [2100, 'c'])).toEqual(['a', '', '', 'c']);
});
