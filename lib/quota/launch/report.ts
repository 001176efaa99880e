import { closeSync, existsSync, openSync } from 'node:fs';
import { addon, type CardFigures } from '../../core/addon';
import { tryListCards } from '../../core/cards';
import { tryCall, VgpuError } from '../../core/errors';
import type { TargetOptions } from '../../core/target';
import { findPath, type Level, lowestLimit, type Place, readPath } from '../groups/path';
import type { LaunchReport, ReportCard } from './types';

/** All that a report needs. It is plain data, since `run` reports from another process than the one that launched. */
export interface LaunchRecord {
  /** What decides the command's groups. */
  place: Place;
  /** Of the group that has this launch's processes alone, if it has one. */
  ledger: string | null;
  isMeasured: boolean;
}

/** With the limits that the launch's processes have now, which a group that has gone idle no longer shows by itself. */
function levelsOn(used: readonly CardFigures[], record: LaunchRecord, options: TargetOptions): Level[] {
  const { cards } = tryListCards(options);
  const unknown = used.flatMap(({ uuid, cardBytes }, index) =>
    cards.some((card) => card.uuid === uuid) ? [] : { index, uuid, totalBytes: cardBytes },
  );
  // Without the limits, the figures are still worth having.
  return tryCall(() => readPath(record.place, [...cards, ...unknown])) ?? [];
}

function readCards(ledger: string): CardFigures[] {
  const descriptors = [ledger, `${ledger}.record`].map((file) => (existsSync(file) ? openSync(file, 'r') : -1));
  const { cards } = addon().readRun(...(descriptors as [number, number]));
  for (const descriptor of descriptors) if (descriptor >= 0) closeSync(descriptor);
  return cards;
}

export function readReport(record: LaunchRecord, options: TargetOptions): LaunchReport {
  if (!record.isMeasured || record.ledger === null)
    throw new VgpuError('USAGE', 'this launch was not measured; prepare it with measure: true');
  const used: CardFigures[] = readCards(record.ledger);
  const levels: Level[] = used.length > 0 ? levelsOn(used, record, options) : [];
  const cards: ReportCard[] = used.map(({ uuid, cardBytes, peakBytes, refusals, driverOutOfMemory, ...card }) => {
    return {
      uuid,
      cardBytes,
      memoryLimitBytes: lowestLimit(levels, uuid, 'memoryLimitBytes')?.amount ?? null,
      computeLimitPercent: lowestLimit(levels, uuid, 'computeLimitPercent')?.amount ?? null,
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
  if (record.ledger === null) return;
  addon().removeIfIdle(record.ledger, false);
  const above = tryCall(() => findPath(record.place))?.groups.find(({ kind }) => kind === 'default');
  if (above) addon().removeIfIdle(above.ledger, true);
}
