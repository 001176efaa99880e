export { preloadPath } from './library';
export { launchEnvironment, prepareLaunch } from './prepare';
export type * from './types';
