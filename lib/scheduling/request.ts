// From a job's options to its environment, and to what its launcher needs for the queue.
import { join } from 'node:path';
import { addon } from '../core/addon';
import { askNvmlAsync } from '../core/cards';
import { VgpuError } from '../core/errors';
import { absolutePaths, packageRoot } from '../core/paths';
import { PRIORITIES } from '../core/priorities';
import { resolveTarget } from '../core/target';
import { formatSize, plural } from '../core/text';
import { stateFolder } from '../monitor/health/store';
import { findPath, lowestLimit, readPath } from '../quota/groups/path';
import { type Prepared, prepare } from '../quota/launch/prepare';
import { release } from '../quota/launch/report';
import { CARDS_VARIABLE, reserving, staying, type Variables } from '../quota/launch/scope';
import { memoryBytes } from '../quota/limits/values';
import { faultyCards, type PlacedCard, placedCards } from './cards';
import { MOST_CARDS, parseTerms, type ReserveTerms } from './options';
import { BUS_ORDER, cardNames, cardVariables, chooseCards, visibleName } from './placement';
import type { JobOptions } from './types';

export interface PreparedJob extends Prepared {
  /** The machine's, and those that the job may take. Both are empty for a job that is not placed. */
  cards: PlacedCard[];
  allowed: PlacedCard[];
  /** For cuda-shim/launcher/queue/request.c. Null for a job with no reserve. */
  queueVariables: Variables | null;
}

export interface Arrival {
  /** Milliseconds since 1970. */
  timeMs: number;
  /** Where the launcher tells of events, in place of stderr. */
  eventsFd?: number;
}

const bytesOn = (size: string | number, card: PlacedCard): number =>
  memoryBytes(size, card.totalBytes ?? 0) ?? Infinity;

function change(job: Prepared, variables: Variables): void {
  Object.assign(job.changes, variables);
  Object.assign(job.env, variables);
}

type Faulty = ReadonlySet<string | null>;

/** Leaves out those with a fault on record, if enough remain. */
function healthy(chosen: readonly PlacedCard[], wanted: number, faulty: Faulty, notes: string[]): PlacedCard[] {
  const [bad, good] = [chosen.filter(({ uuid }) => faulty.has(uuid)), chosen.filter(({ uuid }) => !faulty.has(uuid))];
  if (bad.length === 0) return good;
  const cause = `a fault is on record for ${cardNames(bad)}`;
  const fix = `Once it has been reset, run 'vgpu-ctl health --clear ${bad.length > 1 ? 'all' : bad[0]?.uuid}'.`;
  if (good.length < wanted) throw new VgpuError('FAILED', `${cause}. ${fix}`);
  notes.push(`${cause}, so the job stays off. ${fix}`);
  return good;
}

/** The innermost reserve on the job's path, of those that its caller's variables tell of. */
function enclosingReserve({ env, record }: Prepared): { size: string; ledger: string } | undefined {
  const reserves = Object.entries(env).flatMap(([name, value = '']) => {
    const [, size, ledger] = (/^VGPU_(OUTER\d+_VGPU_)?RESERVE$/.test(name) && /^([^,]+),(.+)$/s.exec(value)) || [];
    return size && ledger && ledger !== record.ledger ? { size, ledger } : [];
  });
  const { groups } = findPath(record.place);
  return groups.flatMap((group) => reserves.filter(({ ledger }) => ledger === group.ledger)).at(-1);
}

/** Throws unless enough of its cards could hold the reserve, were the job alone there. */
function checkFit(job: Prepared, terms: ReserveTerms, allowed: readonly PlacedCard[], cards: PlacedCard[]): void {
  const above = readPath(job.record.place, cards).filter(({ ledger }) => ledger !== job.record.ledger);
  const enclosing = enclosingReserve(job);
  const obstacles = allowed.flatMap((card) => {
    const limit = lowestLimit(above, card.uuid, 'memoryLimitBytes');
    const bounds: [number, string][] = [[card.capacityBytes, `card ${card.index} can give at most`]];
    if (enclosing) bounds.push([bytesOn(enclosing.size, card), 'the run around this one has reserved only']);
    if (limit) bounds.push([limit.amount, `group ${limit.group.name} is limited to`]);
    const [bytes, words] = bounds.reduce((least, each) => (each[0] < least[0] ? each : least));
    return bytes < bytesOn(terms.size, card) ? { bytes, words } : [];
  });
  if (allowed.length - obstacles.length >= terms.cardsWanted) return;
  const { bytes, words } = obstacles.reduce((most, each) => (each.bytes > most.bytes ? each : most));
  const each: string = terms.cardsWanted > 1 ? ` on each of ${terms.cardsWanted} cards` : '';
  const most: string = addon().parseMemory(`${Math.max(1, Math.floor(bytes / 2 ** 20))}MiB`).text;
  throw new VgpuError(
    'USAGE',
    `a reserve of ${sizeText(terms.size)}${each} can never fit: ${words} ${formatSize(bytes)}.${bytes ? ` Reserve ${most} or less.` : ''}`,
  );
}

function sizeText(size: string): string {
  return size.endsWith('%') ? size : formatSize(memoryBytes(size) ?? 0);
}

function checkCards({ size, cardsWanted }: ReserveTerms, chosen: readonly PlacedCard[], memory: string | number): void {
  if (chosen.length < cardsWanted)
    throw new VgpuError(
      'USAGE',
      `the job asks for ${plural(cardsWanted, 'card')}, but may use only ${cardNames(chosen)}`,
    );
  if (chosen.length > MOST_CARDS)
    throw new VgpuError('USAGE', `a job can choose among ${MOST_CARDS} cards at most; name some with --device`);
  if (chosen.every(({ totalBytes }) => totalBytes === null))
    throw new VgpuError('FAILED', 'NVML has no memory figures for these cards, so none can be reserved; use --memory');
  if (chosen.some((card) => bytesOn(memory, card) < bytesOn(size, card)))
    throw new VgpuError(
      'USAGE',
      `--memory ${memory} is below the reserve of ${sizeText(size)}; raise it, or leave it out`,
    );
}

/** The same for launchers that see the same cards. */
function viewOf(cards: readonly PlacedCard[]): string {
  const words = cards.flatMap(({ uuid }) => uuid.slice('GPU-'.length).split('-'));
  const sum: bigint = words.reduce((hash, word) => BigInt.asUintN(64, hash * 1_000_003n + BigInt(`0x${word}`)), 0n);
  return sum.toString(16).padStart(16, '0');
}

function queueVariables(
  job: PreparedJob,
  terms: ReserveTerms,
  arrival: Arrival,
  healthFolder: string,
  faulty: Faulty,
): Variables {
  const { record, cards, allowed } = job;
  const enclosing = enclosingReserve(job);
  const values = {
    FOLDER: addon().machineFolder(job.env),
    LEDGER: record.ledger,
    LIBRARY_FOLDERS: record.place.libraryFolders.join(':'),
    SIZE: terms.size,
    SIZE_TEXT: sizeText(terms.size),
    ENCLOSING: enclosing ? addon().groupId(enclosing.ledger) : '',
    CARDS: allowed
      .map((card) => [card.uuid, card.index, card.totalBytes ?? 0, visibleName(card, cards)].join(' '))
      .join(' '),
    CARDS_WANTED: terms.cardsWanted,
    MACHINE_CARD_COUNT: cards.length,
    HEALTHY_CARD_COUNT: cards.filter(({ uuid, freeBytes }) => freeBytes !== null && !faulty.has(uuid)).length,
    PRIORITY: PRIORITIES[job.priority],
    GRACE_MS: terms.graceMs ?? '',
    WAIT_MS: terms.waitMs ?? '',
    ARRIVAL_MS: arrival.timeMs,
    EVENTS_FD: arrival.eventsFd ?? -1,
    VIEW: viewOf(cards),
    NODE: process.execPath,
    LEADER_SCRIPT: join(packageRoot, 'dist', 'scheduling', 'leader', 'main.js'),
    HEALTH_FOLDER: healthFolder,
  };
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [`_VGPU_QUEUE_${name}`, String(value)]));
}

/** As `prepare`, with the job's cards and its reserve. It throws at once for what can never fit. */
export async function prepareJob(options: JobOptions, arrival: Arrival): Promise<PreparedJob> {
  const terms: ReserveTerms | null = parseTerms(options);
  if (!terms && options.device === undefined)
    return { ...prepare(options, true), cards: [], allowed: [], queueVariables: null };

  const env: NodeJS.ProcessEnv = options.env ?? process.env;
  const cards: PlacedCard[] = placedCards(await askNvmlAsync(options));
  const chosen: PlacedCard[] = chooseCards(cards, env, options.device);
  const memory: string | number | undefined = options.memory ?? terms?.size;
  if (terms) checkCards(terms, chosen, memory ?? terms.size);
  const [healthFolder, notes]: [string, string[]] = [stateFolder(options), []];
  const { env: own } = resolveTarget(options);
  const machineFolder: string = addon().machineFolder({ ...own, ...absolutePaths(own) });
  const faulty: Faulty = new Set(faultyCards(healthFolder, machineFolder).map(({ uuid }) => uuid));
  const allowed: PlacedCard[] = healthy(chosen, terms?.cardsWanted ?? 1, faulty, notes);

  const prepared: Prepared = prepare({ ...options, memory }, true, terms !== null);
  const job: PreparedJob = { ...prepared, notes: [...notes, ...prepared.notes], cards, allowed, queueVariables: null };
  // The caller's cards and reserve go on binding.
  if (env[CARDS_VARIABLE] && !job.changes.VGPU_OUTER) change(job, staying(env));
  change(job, BUS_ORDER);
  if (!terms) {
    change(job, cardVariables(allowed, cards));
    return job;
  }
  try {
    checkFit(job, terms, allowed, cards);
    change(job, reserving(terms.size, job.record.ledger as string));
    return { ...job, queueVariables: queueVariables(job, terms, arrival, healthFolder, faulty) };
  } catch (error) {
    release(job.record);
    throw error;
  }
}
