// What the notices say of reserves, of the queue, and of the groups whose ledgers can't be read.
import type { CardRoom, LauncherNotice, Notice, ProcessNotice } from '../../core/addon';
import type { ComputeUse } from '../../quota/groups/compute-use';
import type { Owners } from './owners';
import type { CardUse, OtherGroup, Owner, QueuedJob, Reserve } from './types';

/** `names` has the names of groups by their ids. The oldest come first. */
export function listReserves(
  rooms: readonly CardRoom[],
  notices: readonly Notice[],
  owners: Owners,
  names: ReadonlyMap<string, string>,
): Reserve[] {
  const launchers = new Map<string, LauncherNotice>();
  const members = new Map<string, ProcessNotice>();
  for (const notice of notices.toSorted((a, b) => b.arrivalMs - a.arrivalMs)) {
    if (notice.kind === 'launcher') launchers.set(notice.group, notice);
    else for (const group of notice.groups) members.set(group, notice);
  }
  const reserves: Reserve[] = rooms.flatMap(({ card, reserves: kept }) =>
    kept.map(({ group: id, bytes, usedBytes, enclosing }): Reserve => {
      const launcher: LauncherNotice | undefined = launchers.get(id);
      const speaker: Notice | undefined = launcher?.hasOwner ? launcher : (members.get(id) ?? launcher);
      const owner: Owner = speaker ? owners.ofNotice(speaker) : owners.ofProcess(undefined);
      const { state = 'running', priority = null, isPreemptible = false, startedMs = null } = launcher ?? {};
      const figures = { id, uuid: card.uuid, bytes, usedBytes, inside: enclosing, group: names.get(id) ?? null };
      return { ...figures, state, priority, preemptible: isPreemptible, startedMs, ...owner };
    }),
  );
  const start = ({ startedMs }: Reserve): number => startedMs ?? Number.MAX_SAFE_INTEGER;
  return reserves.sort((a, b) => start(a) - start(b));
}

/** `waiting` is in the queue's order. */
export function listQueue(waiting: readonly LauncherNotice[], owners: Owners): QueuedJob[] {
  return waiting.map((notice, position) => ({
    id: notice.group,
    place: position + 1,
    size: notice.size?.text ?? null,
    cardCount: notice.cardsWanted,
    devices: notice.allowed,
    priority: notice.priority,
    preemptible: notice.isPreemptible,
    arrivalMs: notice.arrivalMs,
    ...owners.ofNotice(notice),
  }));
}

/** Each process is in its innermost group. */
export function listOtherGroups(
  notices: readonly ProcessNotice[],
  owners: Owners,
  computeUse?: ComputeUse,
): OtherGroup[] {
  const members = new Map<CardUse, Pick<ProcessNotice, 'pid' | 'nvmlPid'>[]>();
  const groups = new Map<string, OtherGroup>();
  for (const notice of notices.toSorted((a, b) => a.arrivalMs - b.arrivalMs)) {
    const owner = owners.ofNotice(notice);
    const id: string = notice.groups.at(-1) ?? notice.id;
    const group: OtherGroup = groups.get(id + notice.uid) ?? { id, user: owner.user, cards: [], processes: [] };
    groups.set(id + notice.uid, group);
    const cards: CardUse[] = notice.cards.flatMap(({ uuid, usedBytes }) => (usedBytes ? { uuid, usedBytes } : []));
    group.processes.push({ ...owner, cards });
    // Where NVML gives a process its own PID, it gives this one the PID that is seen from here.
    const nvmlPid: number | null = notice.nvmlPid === notice.pid ? owner.pid : notice.nvmlPid;
    for (const { uuid, usedBytes } of cards) {
      const sum = group.cards.find((card) => card.uuid === uuid) ?? { uuid, usedBytes: 0, computeUsedPercent: null };
      if (!members.has(sum)) group.cards.push(sum);
      sum.usedBytes += usedBytes;
      members.set(sum, [...(members.get(sum) ?? []), { pid: notice.pid, nvmlPid }]);
    }
  }
  for (const card of [...groups.values()].flatMap(({ cards }) => cards))
    card.computeUsedPercent = computeUse?.percentOf(card.uuid, members.get(card) ?? []) ?? null;
  return [...groups.values()];
}
