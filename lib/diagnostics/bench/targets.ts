import { noiseBetween, uncertainty } from './statistics';
import { type Figures, OURS, PLAIN, type RowResult, type Target, type Unit, type Verdict } from './types';
import { formatNumber, formatValue } from './units';

function figuresOf(row: RowResult | undefined, subject: string): Figures | undefined {
  const cell = row?.cells[subject];
  return cell?.outcome === 'ok' ? cell : undefined;
}

/** A figure that is lost in the noise counts as the noise, so that it is never divided by. */
function atLeastNoise(row: RowResult, figures: Figures): number {
  return Math.max(figures.figure, uncertainty(figures), row.resolution);
}

function peersOf(row: RowResult): Figures[] {
  return Object.keys(row.cells).flatMap((name) =>
    name === OURS || name === PLAIN ? [] : (figuresOf(row, name) ?? []),
  );
}

/** How many times as much the cheapest peer adds. Peers that failed the row don't count. */
export function timesLess(row: RowResult): number | undefined {
  const ours = figuresOf(row, OURS);
  const peers = peersOf(row);
  if (!ours || !peers.length || !row.added) return undefined;
  return Math.min(...peers.map((peer) => atLeastNoise(row, peer))) / atLeastNoise(row, ours);
}

/** Whether some peer does better than we do, beyond the noise. To hold less than the limit allows is not better. */
export function trails(row: RowResult): boolean {
  const ours = figuresOf(row, OURS);
  if (!ours || row.section === 'holding') return false;
  return peersOf(row).some((peer) => ours.figure - peer.figure > noiseBetween(ours, peer) + row.resolution);
}

export function describeTarget(target: Target, unit: Unit): string {
  if ('timesLess' in target) return `${target.timesLess}× less`;
  if ('timesSooner' in target) return `${target.timesSooner}× sooner`;
  if ('atMost' in target) return `at most ${formatValue(target.atMost, unit)}`;
  if ('timesPlain' in target) return `at most ${target.timesPlain}×`;
  return `at most ${target.factor}× ${target.flatWith}`;
}

export function verdictOf(row: RowResult, rows: readonly RowResult[]): Verdict | undefined {
  const { target } = row;
  if (!target) return undefined;
  const ours = figuresOf(row, OURS);
  if (!ours) return { met: false, text: '' };
  if ('atMost' in target) return { met: ours.figure <= target.atMost, text: '' };
  if ('timesLess' in target) {
    const times = timesLess(row);
    return times === undefined ? undefined : { met: times >= target.timesLess, text: '' };
  }
  if ('timesSooner' in target) {
    const times = Math.min(...peersOf(row).map(({ figure }) => figure)) / ours.figure;
    // Rounded down, so that a miss never reads as enough.
    const text = `${formatNumber(Math.floor(10 * times) / 10)}×`;
    return times === Infinity ? undefined : { met: times >= target.timesSooner, text };
  }
  if ('timesPlain' in target) {
    const times = 1 + ours.figure / (figuresOf(row, PLAIN)?.median ?? Number.NaN);
    return { met: times <= target.timesPlain, text: `${times.toFixed(target.timesPlain < 1.1 ? 3 : 2)}×` };
  }
  const other = figuresOf(
    rows.find(({ id }) => id === target.flatWith),
    OURS,
  );
  if (!other) return undefined;
  const times = atLeastNoise(row, ours) / atLeastNoise(row, other);
  return { met: times <= target.factor, text: `${formatNumber(times)}×` };
}
