import { MiB } from '../../core/sizes';
import { formatSize } from '../../core/text';
import type { Unit } from './types';

const TIMES: [number, string][] = [
  [1e9, 's'],
  [1e6, 'ms'],
  [1e3, 'µs'],
];

/** To two or three figures. */
export function formatNumber(value: number): string {
  const rounded = Number(Math.abs(value) < 10 ? value.toFixed(Math.abs(value) < 1 ? 2 : 1) : value.toPrecision(3));
  return (rounded + 0).toLocaleString('en-US');
}

export function formatValue(value: number, unit: Unit): string {
  // In GiB, a few pages over a limit would not show.
  if (unit === 'bytes' && Math.abs(value) >= 100 * MiB) return `${Math.round(value / MiB).toLocaleString('en-US')} MiB`;
  if (unit === 'bytes') return formatSize(Number(value.toPrecision(3)));
  if (unit === 'percent') return `${formatNumber(value)}%`;
  if (unit === 'points') return `${formatNumber(value)} points`;
  const [scale, name] = TIMES.find(([size]) => Math.abs(value) >= size * 0.9995) ?? [1, 'ns'];
  return `${formatNumber(value / scale)} ${name}`;
}
