// From a ledger's figures to a group's status: which limits hold on each card, and which cap a process.
import { addon } from '../../core/addon';
import type { Card, CardLimits, GroupFiles, Ledger, LedgerCard, MemoryLimit, Sources } from '../../core/addon/types';
import { NO_COMPUTE_LIMIT } from '../limits/values';
import type { GroupCard, GroupProcess, GroupStatus, Limits } from './types';

/** What a process started here would bring to the group. It `holds` where all of the group's processes bring it. */
export interface Brought {
  env: NodeJS.ProcessEnv;
  holds: boolean;
}

export type MachineCard = Pick<Card, 'index' | 'uuid' | 'totalBytes'>;

const NO_LIMITS: CardLimits = { memory: null, compute: null, strict: false };

/** The memory limit of the first, with the compute limit of the second. */
function combine({ memory }: CardLimits, { compute, strict }: CardLimits): CardLimits {
  return { memory, compute, strict };
}

function bytesOn({ cardBytes }: LedgerCard, limit: MemoryLimit | null): number | null {
  return limit && addon().memoryBytes(limit, cardBytes ?? 0);
}

function describeLimits({ memory, compute, strict }: CardLimits, card: LedgerCard): Limits {
  return {
    memoryLimitBytes: bytesOn(card, memory),
    memoryLimit: memory?.text ?? null,
    computeLimitPercent: compute !== null && compute < NO_COMPUTE_LIMIT ? compute : null,
    computeStrict: strict,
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

function capsCompute(own: CardLimits, { replaced, inForce }: LedgerCard): boolean {
  if (own.compute === null || (own.compute === replaced.compute && own.strict === replaced.strict)) return false;
  return own.compute < (inForce.limits.compute ?? NO_COMPUTE_LIMIT);
}

/** Those of a process's own limits that hold it below its group's; null if none does. */
function describeCap(own: CardLimits, card: LedgerCard): Limits | null {
  const [memory, compute] = [capsMemory(own.memory, card), capsCompute(own, card)];
  return memory || compute ? describeLimits(combine(memory ? own : NO_LIMITS, compute ? own : NO_LIMITS), card) : null;
}

/** The order of the fields is that of `status --json`. */
function describeCard(card: LedgerCard): GroupCard {
  return {
    uuid: card.uuid,
    usedBytes: card.usedBytes,
    kindBytes: card.kindBytes,
    ...describeLimits(card.inForce.limits, card),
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
  return combine(memorySource === 'vgpu.conf' ? limits : NO_LIMITS, computeSource === 'vgpu.conf' ? limits : NO_LIMITS);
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
    card.environment = combine(
      environment.memory ? environment : card.environment,
      environment.compute ? environment : card.environment,
    );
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
