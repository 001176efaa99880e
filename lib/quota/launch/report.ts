import { addon, type CardFigures, type GroupFiles } from '../../core/addon';
import { tryListCards } from '../../core/cards';
import { tryCall, VgpuError } from '../../core/errors';
import type { TargetOptions } from '../../core/target';
import { describeGroup } from '../groups/describe';
import { removeIfIdle } from '../groups/private';
import type { GroupCard } from '../groups/types';
import { COMPUTE, lowestLimit, MEMORY } from './inherited';
import type { LaunchReport, ReportCard } from './types';

/** All that a report needs. It is plain data, since `run` reports from another process than the one that launched. */
export interface LaunchRecord {
  group: GroupFiles;
  /** A second ledger, in which only this launch's processes count. */
  tally: string | null;
  /** The limit variables that the command was given. */
  limits: NodeJS.ProcessEnv;
  /** The files that are this launch's alone. */
  owned: string[];
}

/** The limits that the launch's processes have now, which a group that has gone idle no longer shows by itself. */
function limitsOn(used: readonly CardFigures[], record: LaunchRecord, options: TargetOptions): GroupCard[] {
  const { cards } = tryListCards(options);
  const described = used.map(({ uuid, cardBytes }, position) => {
    return { index: cards.find((card) => card.uuid === uuid)?.index ?? position, uuid, totalBytes: cardBytes };
  });
  // Without the limits, the figures are still worth having.
  return tryCall(() => describeGroup(record.group, described, { env: record.limits, holds: true }))?.cards ?? [];
}

export function readReport(record: LaunchRecord, options: TargetOptions): LaunchReport {
  if (record.tally === null)
    throw new VgpuError('USAGE', 'this launch was not measured; prepare it with measure: true');
  const used: CardFigures[] = addon().readLedger(record.tally, []).cards;
  const limits: GroupCard[] = used.length > 0 ? limitsOn(used, record, options) : [];
  const cards: ReportCard[] = used.map(({ uuid, cardBytes, peakBytes, refusals, driverOutOfMemory, ...card }) => {
    const group: GroupCard | undefined = limits.find((each) => each.uuid === uuid);
    const limit = (resource: typeof MEMORY): number | null => {
      const amount: number | undefined = group && lowestLimit(resource, group, record.limits).amount;
      return amount !== undefined && Number.isFinite(amount) ? amount : null;
    };
    return {
      uuid,
      cardBytes,
      memoryLimitBytes: limit(MEMORY),
      computeLimitPercent: limit(COMPUTE),
      peakBytes,
      refusals,
      driverOutOfMemory,
      badFrees: card.badFrees,
      users: card.users,
      lastRefusals: card.lastRefusals,
    };
  });
  return {
    sawGpu: cards.some(({ users, refusals, driverOutOfMemory }) => users + refusals + driverOutOfMemory > 0),
    refusals: cards.reduce((sum, { refusals }) => sum + refusals, 0),
    cards,
  };
}

export function release(record: LaunchRecord): void {
  for (const file of record.owned) removeIfIdle(file);
}
