// What the watcher needs of NVML. The numbers are nvml.h's.

export const NVML_DRIVER_NOT_LOADED = 9;
export const NVML_LIBRARY_NOT_FOUND = 12;
export const NVML_GPU_IS_LOST = 15;
export const NVML_RESET_REQUIRED = 16;

export const EVENT_ECC_CORRECTED = 0x1;
export const EVENT_ECC_UNCORRECTED = 0x2;
export const EVENT_XID = 0x8;
export const EVENT_RECOVERY_ACTION = 0x8000;
export const WATCHED_EVENTS: number = EVENT_ECC_CORRECTED | EVENT_ECC_UNCORRECTED | EVENT_XID | EVENT_RECOVERY_ACTION;

/** A call that failed, in NVML's own words. */
export interface NvmlFailure {
  call: string;
  code: number;
  message: string;
}

/** What NVML says of the card at one index. Whatever it could not say is absent. */
export interface Reading {
  index: number;
  uuid?: string;
  name?: string;
  /** The event types that the card is registered for. */
  events?: number;
  /** An `nvmlDeviceGpuRecoveryAction_t`; 0 is none. */
  recoveryAction?: number;
  persistent?: boolean;
  energyMillijoules?: number;
  failure?: NvmlFailure;
}

export interface NvmlEvent {
  uuid?: string;
  type: number;
  data: number;
}

/** An answer from NVML: what was had before any call failed. A timeout is not a failure. */
export interface Answer {
  readings: Reading[];
  events: NvmlEvent[];
  failure?: NvmlFailure;
}

/** One initialisation of NVML, with one event set. Requests run in order, off the event loop, and may never end. */
export interface NvmlSession {
  /** With `attach` false, NVML is asked to leave each card alone until its handle is taken. */
  open(attach: boolean): Promise<Answer>;
  /** Reads every card but those at the indices in `skip`, and registers any that is not registered yet. */
  inspect(skip: number[]): Promise<Answer>;
  /** Waits for one event, then takes those that are queued behind it, up to `most` in all. */
  wait(timeoutMs: number, most: number): Promise<Answer>;
  close(): Promise<Answer>;
  /** The NVML function that is running now, or ran last. */
  currentCall(): string;
}

export function describeFailure({ call, code, message }: NvmlFailure): string {
  return `${call}: ${message} (NVML error ${code})`;
}
