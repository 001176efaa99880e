export { Agent, type AgentOptions, Caller, type Exit, RTLD_DEFAULT, RTLD_NOW, withAgent } from './agent';
export type { Argument, Reply } from './channel';
export { CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Cuda, type MemoryInfo } from './cuda';
export { type Attempt, formatUuid, Library, OUT, ROUTES, type Route } from './library';
export { Nvml, type NvmlMemory, type NvmlProcess } from './nvml';
