export { setLimit, unsetLimit } from './change';
export type * from './types';
export { memoryBytes, parseCompute, parseMemory, readLimitsFile, writeLimitsFile } from './values';
