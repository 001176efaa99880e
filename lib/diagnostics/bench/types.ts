import type { FailureKind } from '../../harness';

export type Section = 'calls' | 'process' | 'commands' | 'holding' | 'compute' | 'neighbours' | 'queue' | 'pytorch';
export type Unit = 'ns' | 'bytes' | 'percent' | 'points';

/** What vgpu-ctl should reach in a row. */
export type Target =
  /** The best peer adds at least this many times as much. */
  | { timesLess: number }
  /** The best peer takes at least this many times as long. */
  | { timesSooner: number }
  /** The row's figure is at most this. */
  | { atMost: number }
  /** The median is at most this many times the one with no shim. */
  | { timesPlain: number }
  /** It adds at most `factor` times what it adds in another row. */
  | { flatWith: string; factor: number };

export interface Figures {
  outcome: 'ok';
  rounds: number;
  median: number;
  /** What rows are judged by: the median of what each round added to no shim or, in other rows, the median itself. */
  figure: number;
  /** Of the figure from round to round, as a standard deviation that outliers don't move. */
  spread: number;
  /** Of single whole calls, on the wall clock. */
  p99?: number;
  note?: string;
}

export interface Failure {
  outcome: FailureKind;
  detail: string;
}

export type Cell = Figures | Failure;

export interface Verdict {
  met: boolean;
  text: string;
}

export interface RowResult {
  id: string;
  title: string;
  section: Section;
  unit: Unit;
  /** Whether figures are what a shim adds to no shim. */
  added: boolean;
  /** The least difference that means anything. */
  resolution: number;
  /** By subject. A subject that the row is not about has none. */
  cells: Record<string, Cell>;
  target?: Target;
  /** Absent where there is no target, or nothing to judge it against. */
  verdict?: Verdict;
}

export interface Hardware {
  cpu: string;
  cores: number;
  kernel: string;
  node: string;
  gpu: string;
  driver: string;
  cuda: string;
}

export interface Regression {
  id: string;
  text: string;
}

export interface BenchResult {
  format: 1;
  simulated: boolean;
  hardware: Hardware;
  /** No shim, ours, then the peers. A library is known by the start of its SHA-256. */
  subjects: { name: string; sha256?: string }[];
  rows: RowResult[];
  skipped: { id: string; why: string }[];
  /** Present with a baseline. */
  comparison?: { rows: number; sameHardware: boolean; regressions: Regression[] };
}

export const PLAIN = 'no shim';
export const OURS = 'vgpu-ctl';
export const SPOOLER = 'task-spooler';
