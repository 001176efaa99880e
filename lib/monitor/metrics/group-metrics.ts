// The metrics of groups. A new one needs a line in GROUP_METRICS, and a call of `add`.
import type { Group, GroupCard, GroupListing, GroupStatus } from '../../quota/groups';
import type { Add, Labels } from './render';

export const GROUP_METRICS = {
  vgpu_group_memory_limit_bytes: "The group's memory limit on the card. Absent if it has none.",
  vgpu_group_memory_used_bytes: 'Memory charged to the group on the card.',
  vgpu_group_memory_kind_bytes: 'Memory charged to the group on the card, for each kind that it holds.',
  vgpu_group_memory_peak_bytes: 'The highest charge since the group was last idle.',
  vgpu_group_compute_limit_ratio: "The group's share of the card's time. Absent if it has no compute limit.",
  vgpu_group_compute_used_ratio: "The share of the card's time in use, over about a second. Absent if not known.",
  vgpu_group_compute_held_seconds_total: 'How long the compute limit has held launches back, summed over threads.',
  vgpu_group_refusals_total: 'Allocations that the limit refused.',
  vgpu_group_last_refusal_timestamp_seconds: 'When the limit last refused an allocation. Absent if it never has.',
  vgpu_group_driver_out_of_memory_total: 'Allocations that the driver itself refused, for lack of memory.',
  vgpu_group_processes: "The group's live processes that can see the card.",
  vgpu_group_parent_info: "One for each group that is inside another, whose figures include this group's.",
  vgpu_group_ledger_unreadable: "One for each group whose ledger can't be read.",
};

type Name = keyof typeof GROUP_METRICS;

export function ownerLabels({ pod, container, user }: Group): Labels {
  if (pod) return { namespace: pod.namespace ?? '', pod: pod.name ?? pod.uid, container: pod.container };
  return container ? { container: container.name } : user ? { user } : {};
}

function addCard(add: Add<Name>, labels: Labels, group: GroupStatus, card: GroupCard): void {
  add('vgpu_group_memory_limit_bytes', labels, card.memoryLimitBytes);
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

export function addGroupMetrics(add: Add<Name>, { groups, unreadable }: GroupListing): void {
  // A damaged ledger can list a card twice, and a series must not repeat.
  const seen = new Set<string>();
  const isNew = (...key: string[]): boolean => seen.size < seen.add(key.join('\0')).size;
  const busyFirst = groups.toSorted((a, b) => Math.sign(b.processes.length) - Math.sign(a.processes.length));
  for (const group of busyFirst) {
    const pod = ownerLabels(group);
    if (group.parent !== null && isNew('parent', group.name))
      add('vgpu_group_parent_info', { group: group.name, ...pod, parent: group.parent }, 1);
    for (const card of group.cards) {
      if (isNew('card', group.name, card.uuid))
        addCard(add, { group: group.name, ...pod, device_uuid: card.uuid }, group, card);
    }
  }
  for (const group of unreadable) add('vgpu_group_ledger_unreadable', { group: group.name, ...ownerLabels(group) }, 1);
}
