// Made-up results, for the parts of the benchmark that only calculate.
import type { BenchResult, Cell, RowResult } from '../../lib/diagnostics/bench/types';

export function ok(figure: number, spread = 0): Cell {
  return { outcome: 'ok', rounds: 9, median: figure, figure, spread };
}

export function row(cells: Record<string, Cell>, more: Partial<RowResult> = {}): RowResult {
  return { id: 'a', title: 'a call', section: 'calls', unit: 'ns', added: true, resolution: 0.5, cells, ...more };
}

export function result(...rows: RowResult[]): BenchResult {
  return {
    format: 1,
    simulated: true,
    hardware: { cpu: 'cpu', cores: 2, kernel: '6', node: '20', gpu: 'gpu', driver: '1', cuda: '13.2' },
    subjects: [...new Set(rows.flatMap(({ cells }) => Object.keys(cells)))].map((name) => ({ name })),
    rows,
    skipped: [],
  };
}
