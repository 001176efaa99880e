export { findGroup, getStatus, listGroups, readGroup } from './read';
export type * from './types';
