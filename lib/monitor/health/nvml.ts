// What the watcher needs of NVML. The numbers are nvml.h's.
import { type Answer, addon, type NvmlFailure, type NvmlLibrary, type NvmlSession } from '../../core/addon';

export { NVML_DRIVER_NOT_LOADED } from '../../core/cards';
export const NVML_LIBRARY_NOT_FOUND = 12;
export const NVML_GPU_IS_LOST = 15;
export const NVML_RESET_REQUIRED = 16;
const NVML_INSUFFICIENT_RESOURCES = 23;

export const EVENT_ECC_CORRECTED = 0x1;
export const EVENT_ECC_UNCORRECTED = 0x2;
export const EVENT_XID = 0x8;
export const EVENT_RECOVERY_ACTION = 0x8000;
export const WATCHED_EVENTS: number = EVENT_ECC_CORRECTED | EVENT_ECC_UNCORRECTED | EVENT_XID | EVENT_RECOVERY_ACTION;

export function describeFailure({ call, code, message }: NvmlFailure): string {
  return `${call}: ${message} (NVML error ${code})`;
}

/** A container may be out of threads or processes for a while. That is one more failure to retry. */
export function failureToAsk(call: string, { message }: Error): NvmlFailure {
  return { call, code: NVML_INSUFFICIENT_RESOURCES, message };
}

export function connect(library: NvmlLibrary, eventTypes: number = WATCHED_EVENTS): NvmlSession {
  const { NvmlSession } = addon();
  try {
    return new NvmlSession(library, eventTypes);
  } catch (error) {
    const failure = failureToAsk('pthread_create', error as Error);
    const fail = async (): Promise<Answer> => ({ readings: [], events: [], failure });
    return { open: fail, inspect: fail, wait: fail, close: fail, currentCall: (): string => failure.call };
  }
}
