import type { Profile, ProfileKnobs } from '../../core/simulator/profile';
import type { CardOptions } from '../../core/simulator/state';

/** What a profile may hold, and the failures that it may not. docs/simulator.md explains each. */
interface KnobValues extends ProfileKnobs {
  nvml?: 'ok' | 'failing' | 'notLoaded' | 'hung';
  eventWait?: 'ok' | 'fails' | 'timesOut';
  releaseMs?: number;
  neighbourBytes?: number;
  presence?: 'ok' | 'lost' | 'vanished';
  floodXid?: number;
}

/** Without `card`, a card's knob goes to every card. */
export type Knobs = KnobValues & { card?: number };

export interface MachineOptions extends KnobValues {
  /** A shipped profile's name, a file's path, or a profile. The other options win over it. Default: `VGPU_SIM_PROFILE`. */
  profile?: string | Profile;
  /** One card by default: the profile's, or else of 24 GiB. */
  cards?: readonly CardOptions[];
  /** A CUDA 11.0 driver, which lacks the newer symbols. */
  oldDriver?: boolean;
}

export interface Fault {
  /** An export, with its `_v2` and `_ptsz` forms, or a prefix such as `nvml*`. Every CUDA call by default. */
  call?: string;
  pid?: number;
  nth?: number;
  /** 1 by default; 0 is for ever. */
  times?: number;
  fail?: number;
  action?: 'kill' | 'stop' | 'hang' | 'count';
  delayMs?: number;
  /** Act once the call has had its effect. */
  after?: boolean;
}

export interface CardEvent {
  card: number;
  type: 'xid' | 'singleBitEcc' | 'doubleBitEcc';
  xid?: number;
  count?: number;
}

export type MemoryKind =
  'context' | 'module' | 'hidden' | 'linear' | 'managed' | 'pool' | 'virtual' | 'array' | 'graph';

interface ProcessTruth {
  /** In the process's own PID namespace. */
  pid: number;
  /** What NVML shows when it shows the host's PIDs. */
  hostPid: number;
  usedBytes: number;
  peakBytes: number;
  nvmlBytes: number;
  busyNs: number;
  contexts: number;
  kinds: Record<MemoryKind, number>;
}

interface CardTruth {
  index: number;
  uuid: string;
  totalBytes: number;
  /** Held by the machine's processes: not `neighbourBytes`, `reservedBytes` or the driver's extra bytes. */
  usedBytes: number;
  peakBytes: number;
  freeBytes: number;
  busyNs: number;
  contextsMade: number;
  /** How many requests for managed memory asked for more than was free. */
  managedOverasks: number;
  nvmlOpen: boolean;
  /** The live processes that have used this card. */
  processes: ProcessTruth[];
}

export interface Truth {
  /** The monotonic clock at which `busyNs` was read. */
  nowNs: number;
  cards: CardTruth[];
  faults: { call: string; seen: number; struck: number }[];
}
