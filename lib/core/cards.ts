import { join } from 'node:path';
import { type Answer, addon, type Card, type NvmlFailure, type NvmlLibrary, type Reading } from './addon';
import { VgpuError } from './errors';
import { remembered } from './lazy';
import { simulatorDir } from './paths';
import { resolveTarget, type TargetOptions } from './target';
import { settlesWithin } from './timers';

export type { Card, TargetOptions };

const NVML = 'libnvidia-ml.so.1';
export const NVML_NO_PERMISSION = 4;
export const NVML_DRIVER_NOT_LOADED = 9;

/** Without persistence mode, a healthy NVML takes seconds to start each card. */
const TIMEOUT_SECONDS = 30;

export const HANG_FIX = 'Look for Xid errors in dmesg. If nvidia-smi hangs too, reset the card or reboot.';

export const LOST_FIX = 'Look for Xid errors in dmesg, then reset the card or reboot.';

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

/** A card that NVML counts, but can't reach. It gives no UUID. */
export interface LostCard {
  index: number;
  /** NVML's own words. */
  error: string;
}

/** Not among them is a card that this container may not open. */
export function lostCardsOf(readings: readonly Reading[] = []): LostCard[] {
  return readings.flatMap(({ index, uuid, failure }) =>
    uuid === undefined && failure && failure.code !== NVML_NO_PERMISSION ? { index, error: failure.message } : [],
  );
}

export const lostText = ({ index, error }: LostCard): string => `Card ${index} is lost (${error}).`;

/** At least one. */
export function cardsOf({ readings, failure }: { readings: Reading[]; failure?: NvmlFailure }): Card[] {
  if (failure) throw driverError(failure);
  const cards: Card[] = readings.flatMap(toCard);
  if (cards.length > 0) return cards;
  const lost: string = lostCardsOf(readings).map(lostText).join(' ');
  throw new VgpuError(
    'NO_DEVICE',
    lost ? `no card can be reached. ${lost} ${LOST_FIX}` : `NVIDIA's driver shows no card. ${DRIVER_FIX}`,
  );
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

export interface AsyncOptions extends TargetOptions {
  signal?: AbortSignal;
}

/** The questions that NVML has not answered yet. One that hangs keeps its thread, so callers share it. */
const unanswered = new Map<string, Promise<Answer>>();

async function askOnThread(library: NvmlLibrary, withProcesses: boolean): Promise<Answer> {
  const session = new (addon().NvmlSession)(library, 0);
  const opened: Answer = await session.open();
  const answer: Answer = opened.failure ? opened : await session.inspect([], withProcesses);
  await session.close();
  return answer;
}

export async function askNvmlAsync(options: AsyncOptions, withProcesses = false): Promise<Answer> {
  options.signal?.throwIfAborted();
  const library: NvmlLibrary = nvmlLibrary(options);
  const key = `${library.path} ${withProcesses}`;
  const ask = (): Promise<Answer> => askOnThread(library, withProcesses).finally(() => unanswered.delete(key));
  const answer: Promise<Answer> = remembered(unanswered, key, ask);
  const isAnswered: boolean = await settlesWithin(answer, 1000 * TIMEOUT_SECONDS, { signal: options.signal });
  if (!isAnswered) throw new DriverHang();
  return answer;
}

/** As `listCards`, but the event loop goes on while NVML is slow or hangs. */
export async function listCardsAsync(options: AsyncOptions = {}): Promise<Card[]> {
  return cardsOf(await askNvmlAsync(options));
}

/** For work that can go on without the driver: no cards, and why. */
export interface CardListing {
  cards: Card[];
  readings?: Reading[];
  error?: VgpuError;
}

function withoutCards(error: unknown): CardListing {
  if (!(error instanceof VgpuError) || !['NO_DRIVER', 'NVML', 'NO_DEVICE'].includes(error.code)) throw error;
  return { cards: [], error };
}

function listingOf(answer: Answer): CardListing {
  try {
    return { cards: cardsOf(answer), readings: answer.readings };
  } catch (error) {
    return { ...withoutCards(error), readings: answer.readings };
  }
}

export function tryListCards(options: TargetOptions, withProcesses = false): CardListing {
  try {
    return listingOf(askNvml(options, withProcesses));
  } catch (error) {
    return withoutCards(error);
  }
}

export function tryListCardsAsync(options: AsyncOptions, withProcesses = false): Promise<CardListing> {
  return askNvmlAsync(options, withProcesses).then(listingOf, withoutCards);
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
