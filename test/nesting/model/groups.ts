// What nested groups promise, as plain arithmetic. It knows nothing of ledgers, files or variables.

/** Limits are in bytes. `none` is Infinity, and `deny` is zero. */
export class Group {
  readonly name: string;
  /** What it was made with: by vgpu.conf, an environment, or `run`'s options. */
  madeWith: number | undefined;
  /** That same limit, if `set-limit` has since replaced it. */
  replaced: number | undefined;
  /** What `set-limit` gave it for every card, and for single ones. */
  general: number | undefined;
  readonly onCard = new Map<number, number>();
  /** Where the limit comes from if it has none of its own, as a user's does from `--each-user`. */
  private readonly fallback: Group | undefined;

  constructor(name: string, madeWith?: number, fallback?: Group) {
    this.name = name;
    this.madeWith = madeWith;
    this.fallback = fallback;
  }

  get isSet(): boolean {
    return this.general !== undefined || this.onCard.size > 0;
  }

  limit(card: number): number {
    return this.onCard.get(card) ?? this.general ?? this.madeWith ?? this.fallback?.limit(card) ?? Infinity;
  }

  /** Whether a process that brings this limit is simply a member, and gets no child group. */
  takes(limit: number): boolean {
    return limit === (this.isSet ? this.replaced : this.madeWith);
  }

  /** As `set-limit`, or with no limit as `unset-limit`. */
  change(limit: number | undefined, card: number | undefined): void {
    if (!this.isSet) this.replaced = this.madeWith;
    if (card === undefined) {
      this.general = limit;
      this.onCard.clear();
    } else if (limit === undefined) this.onCard.delete(card);
    else this.onCard.set(card, limit);
  }
}

export interface Member {
  /** Every group that it is charged to. */
  path: Group[];
  card: number;
  /** By the driver's figure. */
  heldBytes: number;
}

export function useOf(group: Group, card: number, members: Member[]): number {
  const inside = members.filter((member) => member.card === card && member.path.includes(group));
  return inside.reduce((sum, { heldBytes }) => sum + heldBytes, 0);
}

/** The group that leaves a process on this path the least room, and that room. It is negative past the limit. */
export function tightest({ path, card }: Omit<Member, 'heldBytes'>, members: Member[]): { group: Group; room: number } {
  const rooms = path.map((group) => ({ group, room: group.limit(card) - useOf(group, card, members) }));
  return rooms.reduce((least, each) => (each.room < least.room ? each : least));
}
