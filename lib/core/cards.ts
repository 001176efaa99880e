import { join } from 'node:path';
import { type Answer, addon, type Card, type NvmlFailure, type NvmlLibrary, type Reading } from './addon';
import { VgpuError } from './errors';
import { simulatorDir } from './paths';
import { resolveTarget, type TargetOptions } from './target';

export type { Card, TargetOptions };

const NVML = 'libnvidia-ml.so.1';
export const NVML_DRIVER_NOT_LOADED = 9;

/** Without persistence mode, a healthy NVML takes seconds to start each card. */
const TIMEOUT_SECONDS = 30;

export const HANG_FIX = 'Look for Xid errors in dmesg. If nvidia-smi hangs too, reset the card or reboot.';

const hangText = (seconds: number): string => `NVIDIA's driver hangs (NVML gave no answer in ${seconds} s)`;

export class DriverHang extends VgpuError {
  static readonly problem: string = hangText(TIMEOUT_SECONDS);

  constructor(seconds: number = TIMEOUT_SECONDS) {
    super('NVML', `${hangText(seconds)}. ${HANG_FIX}`);
  }
}

export const DRIVER_FIX =
  "Install NVIDIA's driver, or give this container a GPU (docker run --gpus all); or add --simulate to try without one.";

export function nvmlLibrary(options: TargetOptions = {}): NvmlLibrary {
  if (!options.simulate) return { path: NVML, simulatorState: '' };
  return { path: join(simulatorDir, NVML), simulatorState: resolveTarget(options).env.VGPU_SIM_STATE as string };
}

/** Whether a driver's library is there, without the cost of starting it. */
export function driverInstalled(): boolean {
  return [NVML, 'libcuda.so.1'].some((library) => addon().canLoad(library));
}

function driverError({ call, code, message }: NvmlFailure): VgpuError {
  return call === 'dlopen' || (call === 'nvmlInit_v2' && code === NVML_DRIVER_NOT_LOADED)
    ? new VgpuError('NO_DRIVER', `found no NVIDIA driver (${message}). ${DRIVER_FIX}`)
    : new VgpuError('NVML', `NVIDIA's driver fails (${message}). Check it with nvidia-smi.`);
}

/** A card that is lost, or that this container may not open, gives no UUID and is left out. */
function toCard({ index, uuid, name = '', ...reading }: Reading): Card[] {
  const { totalBytes = null, usedBytes = null, freeBytes = null } = reading;
  return uuid === undefined
    ? []
    : [{ index, uuid: addon().parseUuid(uuid) ?? uuid, name, totalBytes, usedBytes, freeBytes }];
}

/** At least one. */
export function cardsOf({ readings, failure }: { readings: Reading[]; failure?: NvmlFailure }): Card[] {
  if (failure) throw driverError(failure);
  const cards: Card[] = readings.flatMap(toCard);
  if (cards.length === 0) throw new VgpuError('NO_DEVICE', `NVIDIA's driver shows no card. ${DRIVER_FIX}`);
  return cards;
}

function askNvml(options: TargetOptions, withProcesses: boolean): Answer {
  const answer = addon().listCards(nvmlLibrary(options), 1000 * TIMEOUT_SECONDS, withProcesses);
  if (answer === null) throw new DriverHang();
  return answer;
}

/** The whole cards, even from inside a limited process. NVML is shut down again before this returns. */
export function listCards(options: TargetOptions = {}): Card[] {
  return cardsOf(askNvml(options, false));
}

/** For work that can go on without the driver: no cards, and why. */
export function tryListCards(
  options: TargetOptions,
  withProcesses = false,
): { cards: Card[]; readings?: Reading[]; error?: VgpuError } {
  try {
    const answer: Answer = askNvml(options, withProcesses);
    return { cards: cardsOf(answer), readings: answer.readings };
  } catch (error) {
    if (!(error instanceof VgpuError) || !['NO_DRIVER', 'NVML', 'NO_DEVICE'].includes(error.code)) throw error;
    return { cards: [], error };
  }
}

/** The card with this index or UUID, or the only one whose UUID begins so. */
export function pickCard(cards: readonly Card[], device: string | number): Card {
  const text: string = String(device).trim();
  const uuid: string = (addon().parseUuid(text) ?? text).toLowerCase();
  const [card, another] = cards.filter((each) =>
    /^\d+$/.test(text) ? each.index === Number(text) : /^gpu-./.test(uuid) && each.uuid.toLowerCase().startsWith(uuid),
  );
  if (card && !another) return card;
  const known: string = cards.map((each) => `${each.index} (${each.uuid})`).join(', ');
  throw new VgpuError('USAGE', `${card ? 'several cards match' : 'there is no card'} '${text}'; use one of ${known}`);
}
