export { renderMetrics } from './series';
export { DEFAULT_ADDRESS, type MetricsServer, type ServeOptions, serveMetrics } from './server';
