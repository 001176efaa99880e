export { type Baseline, readBaseline } from './baseline';
export { type BenchOptions, benchPassed, listRows, runBench } from './run';
export type { BenchResult, Cell as BenchCell, RowResult as BenchRow } from './types';
