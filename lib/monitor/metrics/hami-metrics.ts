// Each container's series, under the names, labels and units of HAMi's monitor, which sees no container of ours.
import { existsSync } from 'node:fs';
import type { GroupCard, GroupListing, GroupStatus } from '../../quota/groups';
import type { HealthStatus } from '../health';
import { ownerLabels } from './group-metrics';
import type { Add, Labels } from './render';

export const HAMI_METRICS = {
  hami_vgpu_memory_used_bytes: "A container's use of the card.",
  hami_vgpu_memory_limit_bytes: "A container's limit on the card. Zero is no limit.",
  hami_container_device_memory_bytes: "A container's use of the card, by its other name.",
  hami_vgpu_memory_context_bytes: "The overhead in a container's use: its contexts and modules.",
  hami_vgpu_memory_module_bytes: 'Zero, as under HAMi-core: modules count with the contexts.',
  hami_vgpu_memory_buffer_bytes: "The rest of a container's use: what it has allocated.",
  hami_container_device_utilization_ratio: "A container's share of the card's time, from 0 to 100.",
  vGPU_device_memory_usage_in_bytes: 'The legacy name of hami_vgpu_memory_used_bytes.',
  vGPU_device_memory_limit_in_bytes: 'The legacy name of hami_vgpu_memory_limit_bytes.',
  Device_memory_desc_of_container: 'The legacy name of hami_container_device_memory_bytes, with its parts as labels.',
  Device_utilization_desc_of_container: 'The legacy name of hami_container_device_utilization_ratio.',
};

type Name = keyof typeof HAMI_METRICS;

const LEGACY_LABELS: Labels = {
  namespace: 'podnamespace',
  pod: 'podname',
  container: 'ctrname',
  vdevice_index: 'vdeviceid',
  device_uuid: 'deviceuuid',
};

function addCard(add: Add<Name>, labels: Labels, group: GroupStatus, card: GroupCard, legacy: boolean): void {
  const used: number = card.usedBytes;
  const limit: number = card.memoryLimitBytes ?? 0;
  const context: number = Math.min(card.kindBytes.overhead, used);
  const buffer: number = used - context;
  const percent: number | null = group.processes.length === 0 ? 0 : card.computeUsedPercent;
  add('hami_vgpu_memory_used_bytes', labels, used);
  add('hami_vgpu_memory_limit_bytes', labels, limit);
  add('hami_container_device_memory_bytes', labels, used);
  add('hami_vgpu_memory_context_bytes', labels, context);
  add('hami_vgpu_memory_module_bytes', labels, 0);
  add('hami_vgpu_memory_buffer_bytes', labels, buffer);
  add('hami_container_device_utilization_ratio', labels, percent);
  if (!legacy) return;

  const renamed: Labels = Object.fromEntries(
    Object.entries(labels).map(([name, value]) => [LEGACY_LABELS[name] ?? name, value]),
  );
  add('vGPU_device_memory_usage_in_bytes', renamed, used);
  add('vGPU_device_memory_limit_in_bytes', renamed, limit);
  const parts: Labels = { context: `${context}`, module: '0', data: `${buffer}`, offset: '0' };
  add('Device_memory_desc_of_container', renamed, used, parts);
  add('Device_utilization_desc_of_container', renamed, percent);
}

/** After a rollback the ledger lies idle beside HAMi-core's cache, from which HAMi's monitor exports the true series. */
function isRolledBack({ processes, ledger }: GroupStatus): boolean {
  return processes.length === 0 && existsSync(ledger.replace(/\.ledger$/, ''));
}

/** One group for each set of labels. A pod can be made again under its name, and then the busy one counts. */
function containers(groups: readonly GroupStatus[]): GroupStatus[] {
  const byLabels = new Map<string, GroupStatus>();
  for (const group of groups) {
    if (!group.pod || group.kind !== 'pod' || isRolledBack(group)) continue;
    const key: string = Object.values(ownerLabels(group)).join('\0');
    if (!byLabels.get(key)?.processes.length) byLabels.set(key, group);
  }
  return [...byLabels.values()];
}

export function addHamiMetrics(add: Add<Name>, { groups }: GroupListing, health: HealthStatus, legacy: boolean): void {
  const indices = new Map<string | null, number | null>(health.cards.map(({ uuid, index }) => [uuid, index]));
  const indexOf = (card: GroupCard): number => indices.get(card.uuid) ?? indices.size;
  for (const group of containers(groups)) {
    // A container's NVML numbers its cards in the node's order. A ledger has the order of use, and if damaged, repeats.
    const cards: GroupCard[] = [...new Map(group.cards.map((card) => [card.uuid, card])).values()];
    for (const [index, card] of cards.sort((a, b) => indexOf(a) - indexOf(b)).entries()) {
      const labels: Labels = { ...ownerLabels(group), vdevice_index: `${index}`, device_uuid: card.uuid, zone: 'vGPU' };
      addCard(add, labels, group, card, legacy);
    }
  }
}
