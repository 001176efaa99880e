import type { DeviceOptions } from '../../harness';

export interface ReproOptions extends DeviceOptions {
  /** The limit to run into, as for `run --memory`. */
  memory?: string | number;
  /** Default: a random one, which the result gives. */
  seed?: number;
  /** The path of another shim's library, to try in place of ours. */
  shim?: string;
  /** The workload has hung if it makes no progress for this long. Default 120. */
  timeoutSeconds?: number;
  /** Ends the workload, and rejects with the signal's reason. */
  signal?: AbortSignal;
  onProgress?: (done: number, total: number) => void;
}

export type ReproVerdict = 'pass' | 'fail' | 'crash' | 'hang';

export interface ReproResult {
  repro: 'optix' | 'rtx' | 'churn';
  verdict: ReproVerdict;
  /** Empty on a pass. */
  reason: string;
  /** What ended the workload in a crash. */
  signal: NodeJS.Signals | null;
  /** The library that was tried. */
  shim: string;
  seed: number;
  /** The cards' UUIDs. */
  cards: string[];
  limitBytes: number;
  /** The most that the workload took from a card, by the driver's figures. Null if it has none. */
  peakBytes: number | null;
  /** Out-of-memory answers that the workload got. Null if it did not live to count them. */
  refusals: number | null;
  /** What the workload got done, such as `denoisers`. */
  counts: Record<string, number>;
  notes: string[];
  /** The last lines of its stderr, unless it passed. */
  output: string[];
  seconds: number;
}
