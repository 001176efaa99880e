export { type Bed, type BedOptions, type Limits, type Probe, withBed } from './bed';
export { processFigures } from './figures';
export { CONTEXT_BYTES, managedRoom } from './managed';
export { type Mishap, type Workload, WorkloadError, workloadArguments } from './workload';
