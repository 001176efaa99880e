export { identifyShim, type ShimKind, type ShimLibrary } from './identify';
export { type Command, type ShimGroup, type ShimGroupOptions, shimGroup, withoutShims } from './launch';
