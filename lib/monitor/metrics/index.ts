export { renderMetrics } from './render';
export { DEFAULT_ADDRESS, type MetricsServer, type ServeOptions, serveMetrics } from './server';
