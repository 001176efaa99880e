export { anchoredPaths, type GroupFields, native, type Settings, toSettings } from './bridge';
export { callAddon, loadAddon } from './load';
