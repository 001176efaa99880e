// A fatal fault on one card, and the evidence that ends it.
import type { Reading } from '../../core/addon';
import { NVML_GPU_IS_LOST, NVML_RESET_REQUIRED } from './nvml';

/** `drain` stands for any recovery that is less than a reset. */
export type Remedy = 'reset' | 'reboot' | 'drain';

export interface Fault {
  cause: string;
  remedy: Remedy;
  time: string;
  /** The driver has asked for a recovery that would end this fault. */
  driverAsked: boolean;
  /** NVML has said that the card is lost, or that it won't answer before a reset. */
  wasDown: boolean;
  /** The energy counter at the last look. */
  energyMillijoules?: number;
}

const ADVICE: Record<Remedy, string> = {
  reset: 'reset the card',
  reboot: 'restart the machine',
  drain: 'stop its peer-to-peer work, or recover its IMEX domain, as `nvidia-smi -q` says',
};

/**
 * By `nvmlDeviceGpuRecoveryAction_t`: NODE_REBOOT, DRAIN_P2P and, from newer drivers, RECOVER_IMEX_DOMAIN and
 * SYSTEM_REBOOT. Any other action is taken for a reset.
 */
const REMEDIES: Record<number, Remedy> = { 2: 'reboot', 3: 'drain', 5: 'drain', 7: 'reboot' };

export function isRemedy(name: string): boolean {
  return Object.keys(ADVICE).includes(name);
}

export function remedyFor(recoveryAction: number): Remedy {
  return REMEDIES[recoveryAction] ?? 'reset';
}

export function newFault(cause: string, remedy: Remedy): Fault {
  return { cause, remedy, time: new Date().toISOString(), driverAsked: false, wasDown: false };
}

export function describeFault({ cause, time, remedy }: Fault): string {
  return `${cause} at ${time}; ${ADVICE[remedy]}`;
}

/** Says what shows that the card was reset, if anything does. A card that merely answers proves nothing. */
export function resetEvidence(fault: Fault, reading: Reading): string | undefined {
  if (reading.failure || reading.recoveryAction) return undefined;
  if (fault.driverAsked && reading.recoveryAction === 0) return 'the driver no longer asks for a recovery';
  if (fault.wasDown) return 'the card answers again';
  if ((reading.energyMillijoules ?? Infinity) < (fault.energyMillijoules ?? 0)) return 'its energy counter restarted';
  return undefined;
}

/** Keeps from a reading of the faulted card what a later one will be compared with. */
export function noteReading(fault: Fault, { recoveryAction, failure, persistent, energyMillijoules }: Reading): void {
  if (recoveryAction) {
    const remedy = remedyFor(recoveryAction);
    // The end of a drain says nothing of a reset that is owed.
    if (remedy !== 'drain' || fault.remedy === 'drain') fault.driverAsked = true;
    if (remedy === 'reboot' || fault.remedy === 'drain') fault.remedy = remedy;
  }
  if (failure?.code === NVML_GPU_IS_LOST || failure?.code === NVML_RESET_REQUIRED) fault.wasDown = true;
  // Without persistence mode the counter restarts whenever the card's last user leaves.
  if (!failure) fault.energyMillijoules = persistent ? energyMillijoules : undefined;
}
