import type { Card, LauncherNotice } from '../../core/addon';
import type { Container } from '../../core/containers';
import type { Status } from '../../quota/groups';

/** A process, as far as /proc shows it to the caller. Its texts are its owner's, and may hold anything. */
export interface Owner {
  /** In the caller's PID namespace; null if it is not to be seen there. */
  pid: number | null;
  /** The account's name, or its number if there is none. */
  user: string | null;
  /** The command line, as a shell would read it. */
  command: string | null;
  container: Container | null;
}

export interface MachineCard extends Card {
  /** By running jobs, and how much of that they use. A reserve inside another counts once. */
  reservedBytes: number;
  reservedUsedBytes: number;
  /** What a new reserve could have: the free memory less all that is promised and unused. */
  roomBytes: number | null;
  /** Held by processes outside the shim. Null where NVML has no figures for processes. */
  outsideBytes: number | null;
}

/** A reserve on one card. */
export interface Reserve extends Owner {
  id: string;
  uuid: string;
  bytes: number;
  /** A lower bound. It is above `bytes` while the job bursts. */
  usedBytes: number;
  /** The `id` of the reserve that it is carved from. */
  inside: string | null;
  /** The name of its group, if that is among `groups`. */
  group: string | null;
  /** `waiting`: the room is being kept for a job in the queue. `leaving`: the job has been asked to give way. */
  state: LauncherNotice['state'];
  /** These are null, or false, once the job has outlived its launcher's notice. */
  priority: LauncherNotice['priority'] | null;
  preemptible: boolean;
  startedMs: number | null;
}

export interface QueuedJob extends Owner {
  /** That of its reserve. */
  id: string;
  /** From one. */
  place: number;
  /** On each card, such as `6GiB` or `25%`. */
  size: string | null;
  cardCount: number;
  /** The UUIDs of the cards that it may take; none stands for all. */
  devices: string[];
  priority: LauncherNotice['priority'];
  preemptible: boolean;
  /** Milliseconds since 1970. */
  arrivalMs: number;
}

export interface CardUse {
  uuid: string;
  usedBytes: number;
}

/** A group whose ledger the caller may not read. Its name and limits are not told to other users. */
export interface OtherGroup {
  id: string;
  user: string;
  /** Lower bounds, as its processes publish them; and the share of the card's time, if NVML tells. */
  cards: (CardUse & { computeUsedPercent: number | null })[];
  processes: (Owner & { cards: CardUse[] })[];
}

/** One that NVML lists on a card, and that is not known to be under the shim. */
export interface OutsideProcess extends Owner {
  uuid: string;
  /** As `nvidia-smi` shows it. */
  nvmlPid: number;
  usedBytes: number | null;
}

export interface MachineStatus extends Status {
  timeMs: number;
  cards: MachineCard[];
  otherGroups: OtherGroup[];
  reserves: Reserve[];
  queue: QueuedJob[];
  outside: OutsideProcess[];
  /** The names of the busy `groups` whose processes don't use this machine's folder. */
  apart: string[];
}
