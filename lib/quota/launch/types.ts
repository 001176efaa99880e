import type { CardFigures, HistoryStep, MemoryKind, Usage } from '../../core/addon/types';
import type { Group, GroupOptions, Limits } from '../groups/types';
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
  /** What the processes started with `env` have done so far. Needs `measure`. It still works after `release`. */
  report(): LaunchReport;
  /** Removes this launch's files, unless a process still uses them. */
  release(): void;
}

/** A stretch of a launch's time on one card, with the figures of its moment of highest use. */
export interface Stretch extends Omit<HistoryStep, 'kindBytes'> {
  /** Both since the launch began. */
  fromMs: number;
  toMs: number;
  /** The kinds that were in use. */
  kindBytes: Partial<Record<MemoryKind, number>>;
}

type Totals = Omit<CardFigures, keyof Usage | 'computeUsedPercent' | 'computeHeldMs'>;

export interface ReportCard extends Totals, Pick<Limits, 'memoryLimitBytes' | 'computeLimitPercent'> {
  /** Whether the launch's processes ever held more than their limit, and for about how long. */
  wasPastLimit: boolean;
  pastLimitMs: number;
  /** What the launch needed here, with headroom. Null if it needed nothing. */
  suggestedLimitBytes: number | null;
  /** In order, and at most 256. Times when it had no process on the card are left out. */
  history: Stretch[];
}

export interface LaunchReport {
  simulated: boolean;
  /** The name of the group that it ran in. */
  group: string;
  /** Milliseconds since 1970. */
  startMs: number;
  durationMs: number;
  /** False if no process asked for a context, a Vulkan device or an allocation under the shim. */
  sawGpu: boolean;
  /** On all cards. */
  refusals: number;
  /** The largest of the cards' suggestions, as `--memory` takes it. */
  suggestedLimit: string | null;
  /** An allocation failed, so the job may need more than it got to ask for. */
  suggestionIsLowerBound: boolean;
  cards: ReportCard[];
}
