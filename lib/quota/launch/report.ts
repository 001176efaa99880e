import { existsSync } from 'node:fs';
import { addon, type CardFigures, type History } from '../../core/addon';
import { tryListCards } from '../../core/cards';
import { tryCall, VgpuError } from '../../core/errors';
import type { TargetOptions } from '../../core/target';
import { findPath, type Level, lowestLimit, type Place, readPath } from '../groups/path';
import { closeFiles, type HeldFiles, hasLiveProcess, holdFiles, readFiles } from './held-files';
import { joinHistories } from './history';
import { spellLimit, suggestLimit } from './suggestion';
import type { Launch, LaunchOptions, LaunchReport, ReportCard, Stretch } from './types';

/** All that a report needs. It is plain data, since `run` reports from another process than the one that launched. */
export interface LaunchRecord extends Pick<LaunchReport, 'simulated' | 'group' | 'startMs'> {
  /** What decides the command's groups. */
  place: Place;
  /** Of the group that has this launch's processes alone, if it has one. */
  ledger: string | null;
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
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

function describeCard(card: CardFigures, histories: History[], levels: Level[], history: Stretch[]): ReportCard {
  const { uuid, cardBytes, driverOutOfMemory, badFrees, users, lastRefusals } = card;
  const memoryLimitBytes: number | null = lowestLimit(levels, uuid, 'memoryLimitBytes')?.amount ?? null;
  // The history still has these where a ledger was overwritten.
  const peakBytes: number = Math.max(card.peakBytes, ...history.map(({ usedBytes }) => usedBytes));
  const refusals: number = Math.max(card.refusals, sum(history.map((stretch) => stretch.refusals)));
  // The ledger has a peak that came after the last tick of a process that was killed.
  const limits: number[] = [memoryLimitBytes, ...history.map(({ limitBytes }) => limitBytes)].map(
    (bytes) => bytes ?? Infinity,
  );
  return {
    uuid,
    cardBytes,
    memoryLimitBytes,
    computeLimitPercent: lowestLimit(levels, uuid, 'computeLimitPercent')?.amount ?? null,
    peakBytes,
    refusals,
    driverOutOfMemory,
    badFrees,
    users,
    lastRefusals,
    wasPastLimit: history.some(({ wasPastLimit }) => wasPastLimit) || peakBytes > Math.max(...limits),
    pastLimitMs: sum(histories.map(({ pastLimitMs }) => pastLimitMs)),
    suggestedLimitBytes: suggestLimit({ peakBytes, lastRefusals, cardBytes }),
    history,
  };
}

export function readReport(
  record: LaunchRecord,
  files: HeldFiles,
  options: TargetOptions,
  endMs: number,
): LaunchReport {
  const { simulated, group, startMs } = record;
  const durationMs: number = Math.max(0, Math.round(endMs - startMs));
  const { cards: used, histories } = readFiles(files);
  const levels: Level[] = used.length > 0 ? levelsOn(used, record, options) : [];
  const cards: ReportCard[] = used.map((card) => {
    const own: History[] = histories.filter(({ uuid }) => uuid === card.uuid);
    return describeCard(card, own, levels, joinHistories(own, startMs, durationMs));
  });
  const failures: number = sum(cards.map(({ refusals, driverOutOfMemory }) => refusals + driverOutOfMemory));
  const suggested: number = Math.max(0, ...cards.map(({ suggestedLimitBytes }) => suggestedLimitBytes ?? 0));
  return {
    simulated,
    group,
    startMs,
    durationMs,
    sawGpu: failures > 0 || cards.some(({ users, history }) => users + history.length > 0),
    refusals: sum(cards.map(({ refusals }) => refusals)),
    suggestedLimit: suggested > 0 ? spellLimit(suggested) : null,
    suggestionIsLowerBound: failures > 0,
    cards,
  };
}

export function release(record: LaunchRecord): void {
  if (record.ledger === null) return;
  addon().removeIfIdle(record.ledger, false);
  const above = tryCall(() => findPath(record.place))?.groups.find(({ kind }) => kind === 'default');
  if (above) addon().removeIfIdle(above.ledger, true);
}

/** As often as a job can move to a new ledger. */
const HOLD_PERIOD_MS = 500;

/** A caller need not release its launches, so their descriptors go when nobody can ask for a report. */
const forgotten = new FinalizationRegistry<() => void>((stop) => stop());

/** Holds the launch's files until the function that it gives is called. */
function keepHolding(files: HeldFiles, ledger: string): () => void {
  holdFiles(files, ledger);
  const timer: NodeJS.Timeout = setInterval(holdFiles, HOLD_PERIOD_MS, files, ledger).unref();
  return () => {
    clearInterval(timer);
    closeFiles(files);
  };
}

/** For a launch whose caller stays to ask. */
export function follow(record: LaunchRecord, options: LaunchOptions): Pick<Launch, 'report' | 'release'> {
  const { ledger } = record;
  if (!options.measure || ledger === null) {
    const refuse = (): never => {
      throw new VgpuError('USAGE', 'this launch was not measured; prepare it with measure: true');
    };
    return { report: refuse, release: () => release(record) };
  }
  const files: HeldFiles = { ledgers: [], records: [] };
  const stop: () => void = keepHolding(files, ledger);
  let last: LaunchReport | undefined;
  const report = (): LaunchReport => {
    if (last) return structuredClone(last);
    holdFiles(files, ledger);
    return readReport(record, files, options, Date.now());
  };
  forgotten.register(report, stop);
  return {
    report,
    release(): void {
      const now: LaunchReport = report();
      release(record);
      // A process whose ledger has been deleted is about to make another.
      if (existsSync(ledger) || hasLiveProcess(files)) return;
      last = now;
      stop();
    },
  };
}
