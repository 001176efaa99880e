// A run's report as JSON, and in words.
import type { Refusal } from '../../core/addon';
import { formatSize, plural } from '../../core/text';
import { UNIT_MS } from '../../core/times';
import type { LaunchReport, ReportCard } from '../../quota/launch/types';
import { refusalCause } from './limit';

/** Indented, but with one line for each stretch of a history. */
export function reportJson(report: LaunchReport): string {
  const stretch = /\{\n +"fromMs".*?"wasPastLimit": \w+\n +\}/gs;
  return `${JSON.stringify(report, null, 2).replace(stretch, (text) => text.replace(/\n */g, ' '))}\n`;
}

/** The largest unit that a time has two of. */
export function timeUnit(ms: number): [ms: number, name: string] {
  const name = (['d', 'h', 'min'] as const).find((unit) => ms >= 2 * UNIT_MS[unit]) ?? 's';
  return [UNIT_MS[name], name];
}

/** `0.4 s`, `12.5 min`, `3 d`. */
export function formatTime(ms: number): string {
  const [size, name] = timeUnit(ms);
  return `${Number((ms / size).toFixed(ms < 1000 ? 2 : 1))} ${name}`;
}

/** It is measured by ticks, so a short time is not known well. */
export function pastLimitText({ pastLimitMs }: ReportCard): string {
  return pastLimitMs < 1000 ? 'under 1 s' : formatTime(pastLimitMs);
}

export function askedText(refusal: Refusal): string {
  return `asked for ${formatSize(refusal.requestedBytes)} ${refusalCause(refusal)}`;
}

/** For a report that has refusals. */
export function refusalLine({ refusals, cards }: LaunchReport, namesCause: boolean): string {
  const lastMs = ({ lastRefusals }: ReportCard): number => lastRefusals[0]?.timeMs ?? 0;
  const [card] = cards.filter((each) => each.refusals > 0).sort((a, b) => lastMs(b) - lastMs(a));
  const last: Refusal | undefined = card?.lastRefusals[0];
  const limitBytes: number | null = last?.limitBytes ?? card?.memoryLimitBytes ?? null;
  const limit: string = limitBytes === null ? '' : ` of ${formatSize(limitBytes)}`;
  const cause: string = last && namesCause ? `; the last ${askedText(last)}` : '';
  return `the limit${limit} refused ${plural(refusals, 'allocation')}${cause}. Raise it, or make the job smaller.`;
}

/** Why `--strict` fails the run, if it does. */
export function strictFailure(report: LaunchReport, namesCause: boolean): string | undefined {
  if (!report.sawGpu)
    return "the shim never saw the command use a GPU, so nothing was limited. 'vgpu-ctl doctor' may tell why.";
  if (report.refusals > 0) return refusalLine(report, namesCause);
  const card: ReportCard | undefined = report.cards.find(({ wasPastLimit }) => wasPastLimit);
  if (!card) return undefined;
  const worst = card.history.filter(({ wasPastLimit }) => wasPastLimit).sort((a, b) => b.usedBytes - a.usedBytes)[0];
  const limitBytes: number | null = worst?.limitBytes ?? card.memoryLimitBytes;
  const limit: string = limitBytes === null ? '' : ` of ${formatSize(limitBytes)}`;
  return (
    `the command was past its limit${limit} for ${pastLimitText(card)}, and held ${formatSize(card.peakBytes)} ` +
    'at its peak. Raise the limit, or make the job smaller.'
  );
}
