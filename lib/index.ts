// The public API.
export { benchMarkdown, benchText } from './cli/render/bench';
export { benchChart } from './cli/render/bench-chart';
export { reportChart } from './cli/render/report-chart';
export type {
  Card,
  Holder,
  LimitEntry,
  LimitSource,
  MemoryKind,
  Priority,
  ProcessCard,
  Refusal,
  Usage,
} from './core/addon/types';
export { type AsyncOptions, type LostCard, listCards, listCardsAsync } from './core/cards';
export type { Container } from './core/containers';
export { VgpuError, type VgpuErrorCode } from './core/errors';
export { shimPath } from './core/paths';
export type { TargetOptions } from './core/target';
export { type Baseline, readBaseline } from './diagnostics/bench/baseline';
export { type BenchOptions, benchPassed, listRows, runBench } from './diagnostics/bench/run';
export type { BenchResult, Cell as BenchCell, RowResult as BenchRow } from './diagnostics/bench/types';
export { type Diagnosis, type DoctorOptions, doctor } from './diagnostics/doctor';
export type { Check, CheckName, CheckStatus } from './diagnostics/doctor/check';
export { type ChurnReproOptions, reproChurn } from './diagnostics/repro/churn/index';
export type { Outcome } from './diagnostics/repro/classify';
export {
  type CommandRepro,
  type CommandReproOptions,
  type CommandRun,
  reproCommand,
} from './diagnostics/repro/command';
export type { Comparison, Proof, RateComparison } from './diagnostics/repro/comparison';
export { type OptixReproOptions, type RtxReproOptions, reproOptix, reproRtx } from './diagnostics/repro/rendering';
export type * from './diagnostics/repro/result';
export type { Rate } from './diagnostics/repro/statistics';
export { checkHealth, clearFault, pauseHealth, watchedHealth } from './monitor/health/check';
export type { HealthOptions } from './monitor/health/store';
export type * from './monitor/health/types';
export { type HealthWatcher, type WatchOptions, watchHealth } from './monitor/health/watch';
export { getMachine, type MachineOptions, type WatchMachineOptions, watchMachine } from './monitor/machine/index';
export type * from './monitor/machine/types';
export { renderMetrics } from './monitor/metrics/render';
export { DEFAULT_ADDRESS, type MetricsServer, type ServeOptions, serveMetrics } from './monitor/metrics/server';
export { findGroup, getStatus, getStatusAsync, listGroups, readGroup } from './quota/groups/read';
export type * from './quota/groups/types';
export { type Installation, install } from './quota/install';
export { preloadPath } from './quota/launch/library';
export { launchEnvironment, prepareLaunch } from './quota/launch/prepare';
export type * from './quota/launch/types';
export { setLimit, unsetLimit } from './quota/limits/change';
export type * from './quota/limits/types';
export { memoryBytes, parseCompute, parseMemory, readLimitsFile, writeLimitsFile } from './quota/limits/values';
export type { ClonePlan, ClonePlanAsset } from './replication/clone-plan';
export type { Layout } from './replication/layout';
export { planFile } from './replication/plan-file';
export { planLayout, planReplication, type ReplicationReport } from './replication/planner';
export {
  type PolicyName,
  type PolicyOutcome,
  policyNames,
  type Verdict as ReplicationVerdict,
} from './replication/policies';
export type { Remedy } from './replication/remedies';
export type { Route, UnclonedAsset } from './replication/routes';
export { type Backend, backends } from './replication/scene';
export { reserve, spawn } from './scheduling/spawn';
export type * from './scheduling/types';
