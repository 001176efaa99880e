import type { BenchResult } from '../../diagnostics/bench/types';
import { benchMarkdown } from './bench';
import { benchChart } from './bench-chart';

/** The files that `bench --out` and the kit write. */
export function benchFiles(result: BenchResult): { file: `bench.${'json' | 'md' | 'svg'}`; text: string }[] {
  return [
    { file: 'bench.json', text: `${JSON.stringify(result, null, 2)}\n` },
    { file: 'bench.md', text: benchMarkdown(result) },
    { file: 'bench.svg', text: benchChart(result) },
  ];
}
