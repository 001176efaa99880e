import type { CardName, HealthChange, HealthStatus, Verdict, XidCount } from './types';
import type { XidClass } from './xids';

const MINUTE_MS = 60_000;
const EVENT_LINES_A_MINUTE = 5;

const MEANINGS: Partial<Record<XidClass, string>> = {
  application: "an application's fault, not the card's",
  benign: 'the card needs no action',
  'ask-driver': 'the driver asks for no recovery',
};

function isNvmlTrouble({ reason }: Verdict): boolean {
  return reason === 'no-driver' || reason === 'nvml-error' || reason === 'nvml-hung';
}

interface Repeats extends XidCount {
  cards: CardName[];
  reportedAt: number;
}

/** Turns states and events into few lines: each change once, and each repeating event once a minute. */
export class Reporter {
  private reported = new Map<string, Verdict>();
  private troubleRewordedAt = -Infinity;
  private readonly repeats = new Map<string, Repeats>();
  private eventLineTimes: number[] = [];

  constructor(private readonly emit: (change: HealthChange) => void) {}

  warn(detail: string): void {
    this.emit({ time: new Date().toISOString(), type: 'warning', cards: [], detail });
  }

  /** Counts an Xid that has not made a card unhealthy. `report` prints it. */
  note(card: CardName | undefined, xid: number, xidClass: XidClass): void {
    const key = `${card?.uuid} ${xid}`;
    const entry = this.repeats.get(key) ?? { xid, class: xidClass, count: 0, cards: [], reportedAt: -Infinity };
    entry.count++;
    entry.cards = card ? [card] : [];
    this.repeats.set(key, entry);
  }

  report(status: HealthStatus): void {
    this.reportStates(status);
    this.reportEvents();
  }

  private reportStates({ cards, overall }: HealthStatus): void {
    const subjects: [string, Verdict, CardName[]][] = cards.map(({ index, uuid, health, reason, detail }) => [
      uuid ?? String(index),
      { health, reason, detail },
      [{ index, uuid }],
    ]);
    const toldByCards = cards.some((card) => card.reason === overall?.reason);
    if (overall && !toldByCards) subjects.push(['', overall, []]);

    const now = performance.now();
    const mayReword = now - this.troubleRewordedAt >= MINUTE_MS;
    const lines = new Map<string, Verdict & { cards: CardName[] }>();
    const reported = new Map<string, Verdict>();
    for (const [key, verdict, names] of subjects) {
      // What was said of NVML while no card was known covers the cards that turn up.
      const before = this.reported.get(key) ?? this.reported.get('');
      if (before) reported.set(key, before);
      if (verdict.reason === 'starting' || (before?.reason === verdict.reason && before.detail === verdict.detail)) {
        continue;
      }
      // NVML may fail in another way at each try.
      if (before && isNvmlTrouble(before) && isNvmlTrouble(verdict)) {
        if (!mayReword) continue;
        this.troubleRewordedAt = now;
      }
      reported.set(key, verdict);
      const text = `${verdict.reason} ${verdict.detail}`;
      lines.set(text, { ...verdict, cards: [...(lines.get(text)?.cards ?? []), ...names] });
    }
    this.reported = reported;
    for (const line of lines.values()) this.emit({ time: new Date().toISOString(), type: 'state', ...line });
  }

  private reportEvents(): void {
    const now = performance.now();
    this.eventLineTimes = this.eventLineTimes.filter((time) => now - time < MINUTE_MS);
    const due = [...this.repeats.values()]
      .filter((entry) => entry.count > 0 && now - entry.reportedAt >= MINUTE_MS)
      .sort((a, b) => (a.reportedAt < b.reportedAt ? -1 : Number(a.reportedAt > b.reportedAt)))
      .slice(0, EVENT_LINES_A_MINUTE - this.eventLineTimes.length);
    for (const entry of due) {
      const { xid, count, cards } = entry;
      const meaning = cards.length ? MEANINGS[entry.class] : 'NVML did not say on which card';
      const detail = `Xid ${xid}${count > 1 ? `, ${count} times` : ''}: ${meaning}`;
      this.emit({ time: new Date().toISOString(), type: 'event', xid, class: entry.class, count, cards, detail });
      entry.count = 0;
      entry.reportedAt = now;
      this.eventLineTimes.push(now);
    }
  }
}
