import type { LaunchOptions } from '../quota/launch/types';

export const PRIORITIES = { low: -1, normal: 0, high: 1 } as const;

export type Priority = keyof typeof PRIORITIES;

export interface PlacementOptions {
  /** The cards that the job may use, by NVML's index or by UUID. Default: all that the caller can see. */
  device?: string | number | readonly (string | number)[];
  /** The room to keep for it on each card: a size such as `6GiB` or `25%`, or a number of bytes. */
  reserve?: string | number;
  /** The rest need `reserve`. How many cards it takes, all or none. Default: 1. */
  cards?: number | string;
  /** Default: `normal`. */
  priority?: Priority;
  /** Whether it gives way to a job of higher priority. */
  preemptible?: boolean;
  /** Between SIGTERM and SIGKILL when it does: a time such as `90s`, or a number of seconds. Default: 30. */
  grace?: string | number;
  /** Give up after this long in the queue. Default: never. */
  wait?: string | number;
}

export interface JobOptions extends LaunchOptions, PlacementOptions {}
