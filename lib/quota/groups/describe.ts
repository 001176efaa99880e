// From a ledger's figures to a group's status: which limits hold on each card, and which cap a process.
import {
  addon,
  type Card,
  type CardLimits,
  type ComputeLimit,
  type GroupFiles,
  type Ledger,
  type LedgerCard,
  type MemoryLimit,
  type Sources,
} from '../../core/addon';
import { NO_COMPUTE_LIMIT } from '../limits/values';
import type { GroupCard, GroupProcess, GroupStatus, Limits } from './types';

/** What a process started here would bring to the group. It `holds` where all of the group's processes bring it. */
export interface Brought {
  env: NodeJS.ProcessEnv;
  holds: boolean;
}

type MachineCard = Pick<Card, 'index' | 'uuid' | 'totalBytes'>;

const NO_LIMITS: CardLimits = { memory: null, compute: null };

function percentOf(limit: ComputeLimit | null): number {
  return limit?.percent || NO_COMPUTE_LIMIT;
}

function bytesOn({ cardBytes }: LedgerCard, limit: MemoryLimit | null): number | null {
  return limit && addon().memoryBytes(limit, cardBytes ?? 0);
}

function describeLimits({ memory, compute }: CardLimits, card: LedgerCard): Limits {
  return {
    memoryLimitBytes: bytesOn(card, memory),
    memoryLimit: memory?.text ?? null,
    computeLimitPercent: percentOf(compute) < NO_COMPUTE_LIMIT ? percentOf(compute) : null,
    computeStrict: compute?.strict ?? false,
  };
}

function capsMemory(own: MemoryLimit | null, card: LedgerCard): boolean {
  const { memory } = card.inForce.limits;
  if (!own || own.text === card.replaced.memory?.text || own.text === memory?.text) return false;
  // A percentage of a card of unknown size counts as nothing.
  const bytes = (limit: MemoryLimit | null): number =>
    bytesOn(card, limit) ?? (limit?.form === 'percent' ? 0 : Infinity);
  return bytes(own) < bytes(memory);
}

function capsCompute(own: ComputeLimit | null, { replaced, inForce }: LedgerCard): boolean {
  const isReplaced: boolean = own?.percent === replaced.compute?.percent && own?.strict === replaced.compute?.strict;
  return !isReplaced && percentOf(own) < percentOf(inForce.limits.compute);
}

/** Those of a process's own limits that hold it below its group's; null if none does. */
function describeCap(own: CardLimits, card: LedgerCard): Limits | null {
  const memory: MemoryLimit | null = capsMemory(own.memory, card) ? own.memory : null;
  const compute: ComputeLimit | null = capsCompute(own.compute, card) ? own.compute : null;
  return memory || compute ? describeLimits({ memory, compute }, card) : null;
}

/** The order of the fields is that of `status --json`. */
function describeCard(card: LedgerCard): GroupCard {
  const limits: Limits = describeLimits(card.inForce.limits, card);
  return {
    uuid: card.uuid,
    usedBytes: card.usedBytes,
    kindBytes: card.kindBytes,
    memoryLimitBytes: limits.memoryLimitBytes,
    memoryLimit: limits.memoryLimit,
    computeLimitPercent: limits.computeLimitPercent,
    computeStrict: limits.computeStrict,
    environmentCap: describeCap(card.environment, card),
    computeUsedPercent: card.computeUsedPercent,
    computeHeldMs: card.computeHeldMs,
    cardBytes: card.cardBytes,
    memorySource: card.inForce.memorySource,
    computeSource: card.inForce.computeSource,
    peakBytes: card.peakBytes,
    refusals: card.refusals,
    driverOutOfMemory: card.driverOutOfMemory,
    badFrees: card.badFrees,
    users: card.users,
    lastRefusals: card.lastRefusals,
  };
}

/** Seen from outside its container, a group's vgpu.conf is known only through its ledger. */
function installedAsRecorded({ inForce: { limits, memorySource, computeSource } }: LedgerCard): CardLimits {
  return {
    memory: memorySource === 'vgpu.conf' ? limits.memory : null,
    compute: computeSource === 'vgpu.conf' ? limits.compute : null,
  };
}

/**
 * A ledger knows only what the files said when its processes joined. This gives each of the machine's cards on which
 * the group is idle the limits that the next process will find there.
 */
function applyNextLimits(ledger: Ledger, files: GroupFiles, cards: readonly MachineCard[], brought?: Brought): void {
  const sources: Sources[] = addon().readSources(files, brought?.env ?? {}, cards);
  for (const [position, { uuid, totalBytes }] of cards.entries()) {
    const card: LedgerCard | undefined = ledger.cards.find((each) => each.uuid === uuid);
    if (!card) continue; // the ledger is full
    const { live, installed, environment } = sources[position] as Sources;
    card.cardBytes ??= totalBytes || null;
    card.environment = {
      memory: environment.memory ?? card.environment.memory,
      compute: environment.compute ?? card.environment.compute,
    };
    if (ledger.processes.some((member) => member.cards.some((each) => each.uuid === uuid))) continue;
    card.inForce = addon().resolveLimits({
      live,
      installed: files.installedConf ? installed : installedAsRecorded(card),
      environment: brought?.holds || ledger.ofPod ? card.environment : NO_LIMITS,
    });
  }
}

/** With `cards`, it also tells what the next process would find on those that the group is not using. */
export function describeGroup(
  files: GroupFiles,
  cards: readonly MachineCard[] = [],
  brought?: Brought,
): Pick<GroupStatus, 'cards' | 'processes'> {
  const ledger: Ledger = addon().readLedger(files.ledger, cards);
  // Only in a pod will the next process bring what the last one did.
  if (!ledger.ofPod) for (const card of ledger.cards) card.environment = NO_LIMITS;
  if (cards.length > 0) applyNextLimits(ledger, files, cards, brought);
  const processes = ledger.processes.map(({ pid, joinedMs, command, cards: used, own }): GroupProcess => {
    const first: LedgerCard | undefined = ledger.cards.find(({ uuid }) => uuid === used[0]?.uuid);
    return { pid, joinedMs, command, cards: used, cap: first ? describeCap(own, first) : null };
  });
  return { cards: ledger.cards.map(describeCard), processes };
}
