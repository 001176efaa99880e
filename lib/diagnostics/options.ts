import { VgpuError } from '../core/errors';

export function checkWhole(name: string, value: number, least: number, most: number): number {
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw new VgpuError('USAGE', `${name} must be a whole number from ${least} to ${most}`);
}

/** A longer timer would fire at once. This is 24 days. */
const LONGEST_TIMER_MS: number = 2 ** 31 - 1;

export function timeoutMs(seconds: number): number {
  if (seconds > 0) return Math.min(seconds * 1000, LONGEST_TIMER_MS);
  throw new VgpuError('USAGE', 'timeout must be a number of seconds above 0, such as 90');
}
