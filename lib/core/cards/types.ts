export type { TargetOptions } from '../target';

/** A whole card, by NVML's own figures. */
export interface Card {
  /** NVML's index, as `nvidia-smi` shows it. */
  index: number;
  uuid: string;
  name: string;
  /** Null where NVML has no memory figures, as with unified memory. */
  totalBytes: number | null;
  usedBytes: number | null;
  freeBytes: number | null;
}
