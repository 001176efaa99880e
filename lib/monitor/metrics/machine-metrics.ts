// The metrics of reserves, the queue and the cards' memory. A new one needs a line in MACHINE_METRICS, and a call of `add`.
// Jobs come and go by the thousand, so these are sums for each user, and have no series for a job.
import { readProcessFile } from '../../core/processes';
import { safeText } from '../../core/text';
import type { MachineStatus } from '../machine';
import type { Add, Labels } from './render';

export const MACHINE_METRICS = {
  vgpu_card_memory_total_bytes: "The card's size.",
  vgpu_card_memory_free_bytes: "The card's free memory, by the driver.",
  vgpu_card_memory_reserved_bytes: 'Memory that running jobs have reserved on the card.',
  vgpu_card_memory_reserved_used_bytes: 'The part of the reserved memory that is in use.',
  vgpu_card_memory_room_bytes: 'What a new reserve could have: free memory less all that is promised and unused.',
  vgpu_card_memory_outside_bytes: 'Memory held by processes outside the shim. Absent if NVML has no figures for them.',
  vgpu_reserve_jobs: "A user's running jobs with a reserve on the card.",
  vgpu_reserve_bytes: 'What those jobs have reserved.',
  vgpu_reserve_used_bytes: 'What those jobs use, with any burst past their reserves.',
  vgpu_queue_jobs: 'Jobs that wait for room.',
  vgpu_queue_user_jobs: "A user's jobs that wait for room.",
  vgpu_queue_longest_wait_seconds: 'How long the earliest of them has waited. Zero if none waits.',
  vgpu_other_memory_used_bytes: "Memory held by those of a user's groups whose ledgers the exporter may not read.",
  vgpu_outside_memory_used_bytes: "Memory held by a user's processes outside the shim.",
  vgpu_outside_process_memory_used_bytes: "Memory held by one of a card's largest processes outside the shim.",
};

type Name = keyof typeof MACHINE_METRICS;

const PRIORITIES = ['high', 'normal', 'low'] as const;

/** These bound the labels that processes can cause. */
const MOST_PROCESSES = 32;
const MOST_COMMAND_LENGTH = 256;

/** A command line may hold secrets, so without `showsArguments` a process goes by the kernel's short name for it. */
function addOutsideProcesses(add: Add<Name>, { cards, outside }: MachineStatus, showsArguments: boolean): void {
  for (const { uuid } of cards) {
    const largest = outside.filter((each) => each.uuid === uuid).slice(0, MOST_PROCESSES);
    for (const { nvmlPid, pid, user, command, usedBytes } of largest) {
      const text: string =
        pid === null || showsArguments ? (command ?? '') : readProcessFile(pid, 'comm', 16).trimEnd();
      const shown: string = safeText(text).slice(0, MOST_COMMAND_LENGTH);
      const labels: Labels = { device_uuid: uuid, pid: String(nvmlPid), user: user ?? '', command: shown };
      add('vgpu_outside_process_memory_used_bytes', labels, usedBytes);
    }
  }
}

export function addMachineMetrics(add: Add<Name>, machine: MachineStatus, showsArguments: boolean): void {
  addOutsideProcesses(add, machine, showsArguments);
  for (const card of machine.cards) {
    const labels: Labels = { device_uuid: card.uuid, device_index: String(card.index), device_type: card.name };
    add('vgpu_card_memory_total_bytes', labels, card.totalBytes);
    add('vgpu_card_memory_free_bytes', labels, card.freeBytes);
    add('vgpu_card_memory_reserved_bytes', labels, card.reservedBytes);
    add('vgpu_card_memory_reserved_used_bytes', labels, card.reservedUsedBytes);
    add('vgpu_card_memory_room_bytes', labels, card.roomBytes);
    add('vgpu_card_memory_outside_bytes', labels, card.outsideBytes);
  }
  for (const priority of PRIORITIES) {
    const jobs = machine.queue.filter((job) => job.priority === priority);
    const earliestMs: number = jobs.reduce((ms, { arrivalMs }) => Math.min(ms, arrivalMs), machine.timeMs);
    add('vgpu_queue_jobs', { priority }, jobs.length);
    add('vgpu_queue_longest_wait_seconds', { priority }, Math.round(machine.timeMs - earliestMs) / 1000);
  }

  const sums = new Map<string, { name: Name; labels: Labels; value: number }>();
  const count = (name: Name, labels: Labels, value: number): void => {
    const key: string = [name, ...Object.values(labels)].join('\0');
    sums.set(key, { name, labels, value: value + (sums.get(key)?.value ?? 0) });
  };
  for (const { user, uuid, bytes, usedBytes, inside, state } of machine.reserves) {
    if (inside || state === 'waiting') continue;
    const labels: Labels = { user: user ?? '', device_uuid: uuid };
    count('vgpu_reserve_jobs', labels, 1);
    count('vgpu_reserve_bytes', labels, bytes);
    count('vgpu_reserve_used_bytes', labels, usedBytes);
  }
  for (const { user } of machine.queue) count('vgpu_queue_user_jobs', { user: user ?? '' }, 1);
  const known = new Set<string>(machine.cards.map(({ uuid }) => uuid));
  for (const { user, cards } of machine.otherGroups)
    for (const { uuid, usedBytes } of cards)
      if (known.has(uuid)) count('vgpu_other_memory_used_bytes', { user, device_uuid: uuid }, usedBytes);
  for (const { user, uuid, usedBytes } of machine.outside)
    if (usedBytes !== null) count('vgpu_outside_memory_used_bytes', { user: user ?? '', device_uuid: uuid }, usedBytes);
  for (const { name, labels, value } of sums.values()) add(name, labels, value);
}
