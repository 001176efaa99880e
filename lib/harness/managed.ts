// A driver grants managed memory past what the card has free, and using it can then hang the card. Untouched blocks
// don't show in the free figure, and a shim under test may refuse nothing, so no check at the call can be trusted.
// A workload may use managed memory only if all that its processes can ever hold together is within `managedRoom`.

/** More than any card's context is known to take. */
export const CONTEXT_BYTES: number = 768 * 2 ** 20;

/** For the driver's own needs, and for the memory of killed processes, which comes back late. */
const SPARE_FRACTION = 0.25;

/** `freeBytes` is by a process with no shim, before any of the workload's contexts is made. */
export function managedRoom(freeBytes: number, contextsBytes: number = CONTEXT_BYTES): number {
  return Math.max(0, Math.floor(freeBytes * (1 - SPARE_FRACTION)) - contextsBytes);
}
