export { identifyShim, type ShimKind, type ShimLibrary } from '../../core/target/identify';
export { type Command, type ShimGroup, type ShimGroupOptions, shimGroup, withoutShims } from './launch';
