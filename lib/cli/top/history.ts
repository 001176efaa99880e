import type { GroupStatus } from '../../quota/groups';

const KEPT = 60;

/** Each group's recent use of each card, oldest first. A group that goes is forgotten. */
export class History {
  private series = new Map<string, number[]>();

  record(groups: GroupStatus[]): void {
    const next = new Map<string, number[]>();
    for (const group of groups) {
      for (const { uuid, usedBytes } of group.cards) {
        next.set(uuid + group.ledger, [...this.of(group, uuid).slice(1 - KEPT), usedBytes]);
      }
    }
    this.series = next;
  }

  of(group: GroupStatus, uuid: string): number[] {
    return this.series.get(uuid + group.ledger) ?? [];
  }
}
