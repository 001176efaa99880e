import type { Command } from 'commander';
import { DEFAULT_ADDRESS, serveMetrics } from '../../monitor/metrics/server';
import { addSharedOptions } from '../options';
import { note } from '../output';
import { addStateOption, changePrinter, stopOnSignal, type WatchFlags } from '../watch';

async function run(flags: WatchFlags & { listen: string; legacyMetrics?: boolean }): Promise<void> {
  const server = await serveMetrics({ ...flags, onChange: changePrinter(flags) });
  stopOnSignal(server);
  note(`serving ${flags.simulate ? 'simulated figures at ' : ''}${server.url}/metrics`);
}

export function define(command: Command): void {
  command
    .description('watch the cards, and serve /metrics for Prometheus, /healthz and /livez')
    .option('--listen <address>', 'PORT on loopback, or HOST:PORT', DEFAULT_ADDRESS)
    .option('--legacy-metrics', "also export pods' series under the names of HAMi 2.8 and Volcano");
  addSharedOptions(addStateOption(command)).action(run);
}
