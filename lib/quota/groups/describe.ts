// From a ledger's figures to a group's status.
import { addon, type Ledger, type LedgerCard, type LimitSource } from '../../core/addon';
import { NO_COMPUTE_LIMIT } from '../limits/values';
import type { Group, GroupCard, GroupStatus } from './types';

/** A user's limits are installed in files too, but it is set-limit that writes those. */
function sourceFor(group: Group, given: LimitSource | null): LimitSource | null {
  return given && group.kind === 'user' ? 'set-limit' : given;
}

/** The order of the fields is that of `status --json`. tree.ts fills in those that depend on other groups. */
function describeCard(card: LedgerCard, group: Group): GroupCard {
  const { memory, compute, strict, memorySource, computeSource } = card;
  return {
    uuid: card.uuid,
    usedBytes: card.usedBytes,
    kindBytes: card.kindBytes,
    memoryLimitBytes: memory && addon().memoryBytes(memory, card.cardBytes ?? 0),
    memoryLimit: memory?.text ?? null,
    computeLimitPercent: compute !== null && compute < NO_COMPUTE_LIMIT ? compute : null,
    computeStrict: strict,
    computeUsedPercent: card.computeUsedPercent,
    computeHeldMs: card.computeHeldMs,
    cardBytes: card.cardBytes,
    memorySource: sourceFor(group, memorySource),
    computeSource: sourceFor(group, computeSource),
    memoryBoundBy: null,
    memoryRoomBytes: null,
    computeBoundBy: null,
    peakBytes: card.peakBytes,
    refusals: card.refusals,
    driverOutOfMemory: card.driverOutOfMemory,
    badFrees: card.badFrees,
    users: card.users,
    lastRefusals: card.lastRefusals,
  };
}

export function describeGroup(group: Group, { cards, processes, priority, prioritySource }: Ledger): GroupStatus {
  return {
    ...group,
    parent: null,
    priority,
    prioritySource: sourceFor(group, prioritySource),
    effectivePriority: priority ?? 'normal',
    cards: cards.map((card) => describeCard(card, group)),
    processes: processes.map((process) => ({ ...process, group: group.name })),
  };
}
