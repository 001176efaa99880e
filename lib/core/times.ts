import { VgpuError } from './errors';

export const UNIT_MS = {
  ms: 1,
  '': 1000,
  s: 1000,
  m: 60_000,
  min: 60_000,
  h: 3_600_000,
  d: 86_400_000,
};

/** Ten years, which nanoseconds can still count. */
const LONGEST_MS: number = 3650 * 86_400_000;

/** The milliseconds in an option's value. A bare number is seconds. */
export function parseTime(option: string, time: string | number): number {
  const [, amount, unit = ''] = /^(\d+\.?\d*|\.\d+) ?(ms|s|min|m|h|d)?$/.exec(String(time).trim()) ?? [];
  if (amount === undefined)
    throw new VgpuError('USAGE', `'${time}' is no time for --${option}; give one such as 30s, 10m or 2h`);
  return Math.min(Math.round(Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS]), LONGEST_MS);
}
