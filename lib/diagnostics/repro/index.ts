export { type ChurnReproOptions, reproChurn } from './churn/index';
export type { Outcome } from './classify';
export { type CommandRepro, type CommandReproOptions, type CommandRun, reproCommand } from './command';
export type { Comparison, Proof, RateComparison } from './comparison';
export { type OptixReproOptions, type RtxReproOptions, reproOptix, reproRtx } from './rendering';
export type { ReproOptions, ReproResult, ReproVerdict } from './result';
export type { Rate } from './statistics';
