import type { Card, Priority } from '../../core/addon';
import type { Group, GroupOptions, GroupStatus } from '../groups/types';

export type { LimitEntry } from '../../core/addon';

/** Limits as a caller gives them. */
export interface LimitOptions {
  /** A size with a unit (`8GiB`), a share of the card (`50%`), `none` or `deny`; or a number of bytes. */
  memory?: string | number;
  /** A whole percentage of the card's time, as a strict cap. `0`, `100` and `none` are no limit. */
  compute?: string | number;
  /** Whose work goes first on a card, and in the queue. It never passes that of a group above. */
  priority?: Priority;
}

export interface UnsetLimitOptions extends GroupOptions {
  /** An index or a UUID, or several. Default: every card. */
  device?: string | number | readonly (string | number)[];
  /** Under a vgpu.conf, in place of a group: every user who has no limit of their own. */
  eachUser?: boolean;
}

export interface SetLimitOptions extends UnsetLimitOptions, LimitOptions {}

export interface LimitChange {
  /** The group afterwards, on every card. Its `processes` are the ones that the change reached. */
  group: GroupStatus;
  cards: Card[];
  /** The file that keeps the group's limits across reboots; null if there is none. */
  savedIn: string | null;
  /** The other groups that have running processes, and are neither inside it nor above it. */
  leftAlone: Group[];
  /** The groups above it, and those inside it that are busy or that this environment makes. Their limits hold too. */
  above: GroupStatus[];
  inside: GroupStatus[];
}
