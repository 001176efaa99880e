export { identifyShim, type ShimLibrary } from '../../core/target/identify';
export * from './launch';
export * from './nvshare';
