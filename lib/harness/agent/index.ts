export { Agent, type AgentOptions, type Caller, RTLD_DEFAULT, RTLD_NOW, withAgent } from './agent';
export * from './calls';
export type { Argument, Reply } from './channel';
export * from './cuda';
export * from './descriptors';
export * from './library';
export * from './nvml';
export * from './structs';
