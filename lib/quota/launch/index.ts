export { launchEnvironment, prepareLaunch } from './prepare';
export type * from './types';
