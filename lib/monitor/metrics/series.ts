import type { Metric } from 'prom-client';
import type { Group, GroupCard, GroupListing, GroupStatus } from '../../quota/groups';
import type { HealthStatus } from '../health';

export const CONTENT_TYPE = 'text/plain; version=0.0.4; charset=utf-8';

type Labels = Record<string, string>;

/** prom-client escapes `sharedLabels` once for each object, however many samples have it. */
interface Sample {
  value: number;
  sharedLabels: Labels;
  labels?: Labels;
}

/** Names that end in `_total` are counters; the rest are gauges. */
const HELP = {
  vgpu_simulated: 'Whether these figures come from the simulator.',
  vgpu_nvml_up: 'Whether NVML lists cards and its event wait works. Absent while starting, or with checks disabled.',
  vgpu_card_healthy: 'Zero if the card is unhealthy.',
  vgpu_card_state: "The card's present state, in the labels.",
  vgpu_card_xids_total: 'Xid events since the watcher started.',
  vgpu_card_ecc_errors_total: 'ECC events since the watcher started.',
  vgpu_group_memory_limit_bytes: "The group's memory limit on the card. Absent if it has none.",
  vgpu_group_memory_used_bytes: 'Memory charged to the group on the card.',
  vgpu_group_memory_kind_bytes: 'Memory charged to the group on the card, for each kind that it holds.',
  vgpu_group_memory_peak_bytes: 'The highest charge since the group was last idle.',
  vgpu_group_compute_limit_ratio: "The group's share of the card's time. Absent if it has no compute limit.",
  vgpu_group_compute_used_ratio: "The share of the card's time in use in about the last second. Absent if not known.",
  vgpu_group_compute_held_seconds_total: 'How long the compute limit has held launches back, summed over threads.',
  vgpu_group_refusals_total: 'Allocations that the limit refused.',
  vgpu_group_last_refusal_timestamp_seconds: 'When the limit last refused an allocation. Absent if it never has.',
  vgpu_group_driver_out_of_memory_total: 'Allocations that the driver itself refused, for lack of memory.',
  vgpu_group_processes: "The group's live processes that can see the card.",
  vgpu_group_ledger_unreadable: "One for each group whose ledger can't be read.",
  hami_vgpu_memory_used_bytes: "A container's use of the card, under the name that HAMi gives it.",
  hami_vgpu_memory_limit_bytes: "A container's limit on the card, under the name that HAMi gives it. Zero is no limit.",
} as const;

type Name = keyof typeof HELP;
type Add = (name: Name, sharedLabels: Labels, value: number, labels?: Labels) => void;

function addHealth(add: Add, { cards, overall }: HealthStatus): void {
  const starting = overall?.reason === 'starting';
  if (!starting && overall?.reason !== 'disabled') add('vgpu_nvml_up', {}, overall ? 0 : 1);
  for (const { uuid, index, name, health, reason, xids, eccErrors } of cards) {
    const card = { device_uuid: uuid ?? '', device_index: String(index ?? ''), device_type: name };
    add('vgpu_card_healthy', card, health === 'unhealthy' ? 0 : 1);
    add('vgpu_card_state', card, 1, { health, reason });
    for (const entry of xids)
      add('vgpu_card_xids_total', card, entry.count, { xid: `${entry.xid}`, class: entry.class });
    for (const [type, count] of Object.entries(eccErrors)) add('vgpu_card_ecc_errors_total', card, count, { type });
  }
}

function podLabels({ pod }: Group): Labels {
  return pod ? { namespace: pod.namespace ?? '', pod: pod.name ?? pod.uid, container: pod.container } : {};
}

function addCard(add: Add, labels: Labels, group: GroupStatus, card: GroupCard): void {
  if (card.memoryLimitBytes !== null) add('vgpu_group_memory_limit_bytes', labels, card.memoryLimitBytes);
  add('vgpu_group_memory_used_bytes', labels, card.usedBytes);
  for (const [kind, bytes] of Object.entries(card.kindBytes)) {
    if (bytes) add('vgpu_group_memory_kind_bytes', labels, bytes, { kind });
  }
  add('vgpu_group_memory_peak_bytes', labels, card.peakBytes);
  if (card.computeLimitPercent !== null) add('vgpu_group_compute_limit_ratio', labels, card.computeLimitPercent / 100);
  if (card.computeUsedPercent !== null) add('vgpu_group_compute_used_ratio', labels, card.computeUsedPercent / 100);
  if (card.computeLimitPercent !== null || card.computeHeldMs > 0) {
    add('vgpu_group_compute_held_seconds_total', labels, card.computeHeldMs / 1000);
  }
  add('vgpu_group_refusals_total', labels, card.refusals);
  const [last] = card.lastRefusals;
  if (last) add('vgpu_group_last_refusal_timestamp_seconds', labels, last.timeMs / 1000);
  add('vgpu_group_driver_out_of_memory_total', labels, card.driverOutOfMemory);
  const users = group.processes.filter((member) => member.cards.some(({ uuid }) => uuid === card.uuid));
  add('vgpu_group_processes', labels, users.length);
}

function addGroups(add: Add, { groups, unreadable }: GroupListing): void {
  // A damaged ledger can list a card twice, and a pod can be made again under its name; a series must not repeat.
  const seen = new Set<string>();
  const isNew = (...key: string[]): boolean => seen.size < seen.add(key.join('\0')).size;
  const busyFirst = groups.toSorted((a, b) => Math.sign(b.processes.length) - Math.sign(a.processes.length));
  for (const group of busyFirst) {
    const pod = podLabels(group);
    const forHami = group.pod && isNew('pod', ...Object.values(pod));
    group.cards.forEach((card, index) => {
      if (!isNew('card', group.name, card.uuid)) return;
      addCard(add, { group: group.name, ...pod, device_uuid: card.uuid }, group, card);
      if (!forHami) return;
      const labels = { ...pod, vdevice_index: String(index), device_uuid: card.uuid, zone: 'vGPU' };
      add('hami_vgpu_memory_used_bytes', labels, card.usedBytes);
      add('hami_vgpu_memory_limit_bytes', labels, card.memoryLimitBytes ?? 0);
    });
  }
  for (const group of unreadable) add('vgpu_group_ledger_unreadable', { group: group.name, ...podLabels(group) }, 1);
}

/** One scrape, in Prometheus's text format. */
export async function renderMetrics(health: HealthStatus, listing: GroupListing, simulated = false): Promise<string> {
  const samples = new Map<Name, Sample[]>();
  const add: Add = (name, sharedLabels, value, labels) => {
    if (!samples.get(name)?.push({ value, sharedLabels, labels })) samples.set(name, [{ value, sharedLabels, labels }]);
  };
  add('vgpu_simulated', {}, Number(simulated));
  addHealth(add, health);
  addGroups(add, listing);

  // The figures are a snapshot, so they go to the registry as they are: a Gauge would hash every set of labels first.
  const { Registry } = await import('prom-client');
  const registry = new Registry();
  for (const [name, values] of samples) {
    const family = { name, help: HELP[name], type: name.endsWith('_total') ? 'counter' : 'gauge', values };
    registry.registerMetric({ name, get: async () => family } as unknown as Metric);
  }
  return registry.metrics();
}
