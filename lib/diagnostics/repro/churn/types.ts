export const ALLOCATORS = [
  'linear',
  'pitched',
  'managed',
  'virtual',
  'exported',
  'array',
  'mipmap',
  'async',
  'pool',
  'graph',
  'capture',
] as const;
export type Allocator = (typeof ALLOCATORS)[number];

export interface ChurnOptions {
  /** The processes' environment, before the shim and the limit are added. A machine's `env` puts them on it. */
  env?: NodeJS.ProcessEnv;
  /** Fixes each thread's requests and the choice of processes to kill or stop, but not how they interleave. Default 1. */
  seed?: number;
  /** Rounds begin for this long. There is always one of each of the three kinds. Default 10. */
  seconds?: number;
  /** Default 8. */
  processes?: number;
  /** In each process. Default 4. */
  threads?: number;
  /** Give the processes a card each, in turn. Otherwise all are on `device`. */
  spread?: boolean;
  /** NVML's index. Default 0. */
  device?: number;
  /** A card's limit is what its contexts take, and this. Default: 8 MiB a thread, and at least 512 MiB. */
  roomBytes?: number;
  allocators?: readonly Allocator[];
  /** Kill and stop processes at random. Default true. */
  disturb?: boolean;
  /** The library to try, ours or a peer's. Default: ours. */
  shim?: string;
  /** Another build of the workload. */
  program?: string;
  /** How long a process may take to answer, or its free figure to settle. Default 60. */
  timeoutSeconds?: number;
  /** Ends the processes, and rejects with the signal's reason. */
  signal?: AbortSignal;
  onProgress?: (fraction: number) => void;
}

/** Thrown to end a run with a verdict. */
export class ChurnFailure extends Error {
  constructor(
    readonly kind: 'overshoot' | 'hang' | 'false-refusal' | 'leak' | 'crash' | 'error',
    message: string,
    /** What ended a process that crashed. */
    readonly signal: NodeJS.Signals | null = null,
  ) {
    super(message);
  }
}

export interface ChurnCard {
  uuid: string;
  limitBytes: number;
  /** By the driver's figure. */
  mostHeldBytes: number;
}

export interface ChurnResult {
  passed: boolean;
  /** A run ends at its first failure. */
  failures: ChurnFailure[];
  processes: number;
  threads: number;
  /** Those that were used. A GPU gets no managed memory unless it has room for all that the threads could ask for. */
  allocators: Allocator[];
  rounds: number;
  granted: number;
  refused: number;
  kills: number;
  stops: number;
  cards: ChurnCard[];
}
