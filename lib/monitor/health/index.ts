export { checkHealth, clearFault, pauseHealth, watchedHealth } from './check';
export type { HealthOptions } from './store';
export type * from './types';
export { type HealthWatcher, type WatchOptions, watchHealth } from './watch';
