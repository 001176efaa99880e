import type { Metric } from 'prom-client';
import { remembered } from '../../core/lazy';
import type { GroupListing } from '../../quota/groups';
import type { HealthStatus } from '../health';
import type { MachineStatus } from '../machine';
import { addCardMetrics, CARD_METRICS } from './card-metrics';
import { addGroupMetrics, GROUP_METRICS } from './group-metrics';
import { addHamiMetrics, HAMI_METRICS } from './hami-metrics';
import { addMachineMetrics, MACHINE_METRICS } from './machine-metrics';

export const CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

export type Labels = Record<string, string>;

/** prom-client escapes `sharedLabels` once for each object, however many samples have it. */
interface Sample {
  value: number;
  sharedLabels: Labels;
  labels?: Labels;
}

/** Names that end in `_total` are counters; the rest are gauges. */
const HELP = {
  vgpu_simulated: 'Whether these figures come from the simulator.',
  ...CARD_METRICS,
  ...GROUP_METRICS,
  ...HAMI_METRICS,
  ...MACHINE_METRICS,
};

/** A value of null gives no sample. */
export type Add<Name> = (name: Name, sharedLabels: Labels, value: number | null, labels?: Labels) => void;

/** One scrape, in Prometheus's text format. */
export async function renderMetrics(
  health: HealthStatus,
  listing: GroupListing | MachineStatus,
  simulated = false,
  showsArguments = false,
  legacyMetrics = false,
): Promise<string> {
  const samples = new Map<keyof typeof HELP, Sample[]>();
  const add: Add<keyof typeof HELP> = (name, sharedLabels, value, labels) => {
    if (value !== null) remembered(samples, name, (): Sample[] => []).push({ value, sharedLabels, labels });
  };
  add('vgpu_simulated', {}, Number(simulated));
  addCardMetrics(add, health);
  addGroupMetrics(add, listing);
  addHamiMetrics(add, listing, health, legacyMetrics);
  if ('queue' in listing) addMachineMetrics(add, listing, showsArguments);

  // The figures are a snapshot, so they go to the registry as they are: a Gauge would hash every set of labels first.
  const { Registry } = await import('prom-client');
  const registry = new Registry();
  for (const [name, values] of samples) {
    const family = { name, help: HELP[name], type: name.endsWith('_total') ? 'counter' : 'gauge', values };
    registry.registerMetric({ name, get: async () => family } as unknown as Metric);
  }
  return registry.metrics();
}
