export * from './rtx';
export * from './software';
