export * from './manifests';
export * from './rtx';
export * from './software';
