// What diagnostics and tests run programs with: a sandbox, the children in it, and a judge of what they hold.

export * from '../core/sizes';
export * from '../core/timers';
export * from './card';
export * from './child';
export * from './environment';
export * from './judge';
export * from './managed';
export * from './outer-limit';
export * from './sandbox';
export * from './workload';
