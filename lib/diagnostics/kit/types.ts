import type { CardFacts } from '../../harness';
import type { BenchResult, RowResult } from '../bench/types';

export const STAGE_NAMES = ['probe', 'frameworks', 'graphics', 'scenarios', 'bench'] as const;
export type StageName = (typeof STAGE_NAMES)[number];

export interface KitOptions {
  out: string;
  simulate?: boolean;
  /** The simulator's. */
  profile?: string;
  minutes: number;
  shards?: string[];
  rows?: string[];
  rounds?: number;
  wide?: boolean;
  peer?: string[];
  baseline?: string;
}

export interface KitCard extends CardFacts {
  /** Whether NVML has a figure for each process, under the PID that it has here. */
  ownFigures: boolean;
}

export interface Check {
  /** The part of its stage. */
  part: string;
  name: string;
  outcome: 'passed' | 'failed' | 'not run';
  /** Why it failed or was not run, or what else was seen. */
  detail?: string;
  figures?: object;
}

export type Finding = Omit<Check, 'part' | 'name'>;

export interface StageRecord {
  seconds: number;
  /** Why its last run did not reach its end. This is written beforehand, so that it stands if the run is killed. */
  cutOff?: string;
  /** The parts that have not run to their end. */
  left: string[];
  checks: Check[];
}

export type Verdict = 'passed' | 'passed in part' | 'failed' | 'cut off' | 'not run';

/** What a folder's results were measured on. All the runs into one folder must agree on it. */
export interface Setting {
  simulated: boolean;
  profile?: string;
  version: string;
  commit: string;
  gpu: string;
  driver: string;
}

export interface Results extends Setting {
  format: 1;
  date: string;
  machine: { cuda: number; totalBytes: number; freeBytes: number; ownFigures: boolean; kernel: string; cores: number };
  /** By the simulator's truth: the requests for more managed memory than was free. */
  managedOverasks?: number;
  stages: Partial<Record<StageName, StageRecord>>;
}

/** What a stage's process is to do. */
export interface Order {
  stage: StageName;
  parts: string[];
  options: KitOptions;
  card: KitCard;
  /** After this long it is cut off. */
  budgetMs: number;
}

export type StageFile = 'profile.json' | 'bench.json' | 'bench.md' | 'bench.svg';

/** What it sends back. A check replaces an earlier one of the same part and name. */
export type Update = { check: Check } | { file: StageFile; text: string } | { ended: string };

export interface Job extends Order {
  send(update: Update): void;
  describeRow(row: RowResult): string;
  benchFiles(result: BenchResult): { file: StageFile; text: string }[];
}

/** What the kit's command gives a run: its signals, and all that is worded for people. */
export interface Frontend {
  /** The script that each stage runs in. */
  worker: string;
  /** Called once there are results to save on a signal. The reason of the abort is the signal's name. */
  listen(): AbortSignal;
  /** The text of summary.md. */
  summarise(results: Results): string;
  onStart(results: Results): void;
  onStageStart(order: Order): void;
  onFailure(check: Check): void;
  onStageEnd(stage: StageName, record: StageRecord): void;
}

export interface Stage {
  /** Its part of a whole run's time. */
  minutes: number;
  /** The most that it may take of time that others leave. */
  mostMinutes: number;
  /** What it is run in, and resumed by. */
  parts(): string[];
  run(job: Job): Promise<void>;
}
