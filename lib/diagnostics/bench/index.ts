export { type Baseline, readBaseline } from './baseline';
export { benchChart } from './chart';
export { benchMarkdown, benchText } from './report';
export { type BenchOptions, benchPassed, listRows, runBench } from './run';
export type { BenchResult, Cell as BenchCell, RowResult as BenchRow } from './types';
