import type { Group, GroupCard, GroupOptions } from '../groups/types';
import type { LimitOptions } from '../limits/types';

export interface EnvironmentOptions extends Omit<GroupOptions, 'pod' | 'user'>, LimitOptions {}

export interface LaunchOptions extends EnvironmentOptions {
  /** Count this launch's peaks and refusals apart from the rest of its group, for `report`. */
  measure?: boolean;
  /** The process whose end lets later calls sweep this launch's files away. Default: this one. */
  ownerPid?: number;
}

export interface LaunchEnvironment {
  /** The whole environment for the command. */
  env: NodeJS.ProcessEnv;
  /** The variables in which it differs from the caller's. */
  changes: Record<string, string>;
  group: Group;
  /** What the user should be told, such as a lower limit that still holds. */
  notes: string[];
}

export interface Launch extends LaunchEnvironment {
  /** What the processes started with `env` have done so far. Needs `measure`. */
  report(): LaunchReport;
  /** Removes this launch's files, unless a process still uses them. */
  release(): void;
}

export type ReportCard = Pick<
  GroupCard,
  | 'uuid'
  | 'cardBytes'
  | 'memoryLimitBytes'
  | 'computeLimitPercent'
  | 'peakBytes'
  | 'refusals'
  | 'driverOutOfMemory'
  | 'badFrees'
  | 'users'
  | 'lastRefusals'
>;

export interface LaunchReport {
  /** False if no process asked for a context, a Vulkan device or an allocation under the shim. */
  sawGpu: boolean;
  /** On all cards. */
  refusals: number;
  cards: ReportCard[];
}
