// The queue's leader runs the policy for all who wait, whenever something has happened.
import { setImmediate as turn } from 'node:timers/promises';
import type { LauncherNotice } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { decide } from '../policy/decide';
import type { Decision, Job, Snapshot } from '../policy/types';
import { BEAT_MS, type Inboxes } from './inboxes';
import { Messenger, type Standing } from './messenger';
import { claimOf, MachineReader } from './reader';
import { Victims } from './victims';

/** Launchers wake it. These are for what nobody announces: all of it, and the free memory while a job waits for that. */
export const PASS_MS = 8000;
const CARD_POLL_MS = 60;
const HEALTH_POLL_MS = 1000;

/** While room is kept, or a job leaves. */
const BUSY_PASS_MS = 1000;

/** After the queue has emptied, so that a script's next job finds it there. */
const LINGER_MS = 1000;

/** The first wait after an event, while a job lacks only unreserved room. Each later one is twice as long. */
const FOLLOW_UP_MS = 50;

export class Leader {
  private readonly reader: MachineReader;
  private readonly messenger: Messenger;
  private readonly victims: Victims = new Victims();
  /** For each card, how much must be freed before a pass is worth making, and the least that has been free since. */
  private lacks = new Map<string, { bytes: number; leastFree: number }>();
  private nextPassMs = 0;
  private healthDueMs = 0;
  /** How many passes in a row have come only because it was time. */
  private followUps = 0;
  private waitedMs: number = Date.now();

  constructor(
    private readonly inboxes: Inboxes,
    healthFolder: string,
  ) {
    this.reader = new MachineReader(inboxes.folder, healthFolder);
    this.messenger = new Messenger(inboxes);
  }

  /** Until nobody waits, or another leads. */
  async run(): Promise<void> {
    for (;;) {
      this.reader.readHealth();
      await this.pass().catch((error: unknown) => this.tellOfDriver(error));
      const waits = ({ id, state }: LauncherNotice): boolean => state === 'waiting' && this.inboxes.isServed(id);
      if ([...this.reader.launchers.values()].some(waits)) this.waitedMs = Date.now();
      else if (Math.abs(Date.now() - this.waitedMs) >= LINGER_MS) return;
      else this.nextPassMs = Math.min(this.nextPassMs, this.waitedMs + LINGER_MS);
      if (this.inboxes.isSuperseded()) return;
      await this.rest();
    }
  }

  private async pass(): Promise<void> {
    const { snapshot: read, provenClaims } = await this.reader.read();
    const { launchers } = this.reader;
    this.inboxes.list(new Set(launchers.keys()));
    const silent: Set<string> = this.messenger.findSilent(launchers, read.nowMs);
    const jobs: Job[] = read.jobs.map((job) => (silent.has(job.id) ? { ...job, isSilent: true } : job));
    const snapshot: Snapshot = { ...read, jobs };
    const decision: Decision = decide(snapshot);

    const waiting = new Set<string>(
      jobs.filter(({ id }) => launchers.get(id)?.state === 'waiting').map(({ id }) => id),
    );
    for (const order of this.victims.confirmed(decision.orders, waiting, read.nowMs)) {
      const notice = launchers.get(order.job) as LauncherNotice;
      if (!this.inboxes.isServed(order.verb === 'leave' ? order.forJob : order.job)) continue;
      if (order.verb !== 'start' || provenClaims.has(claimOf(notice))) this.messenger.order(notice, order, snapshot);
    }
    // A card that this leader has never been able to read is no reason to give up.
    const isBlind = (id: string): boolean =>
      launchers.get(id)?.allowed.some((uuid) => !snapshot.cards.some((card) => card.uuid === uuid)) ?? false;
    this.messenger.tell(
      decision.waits.map((wait) =>
        wait.reason === 'never' && isBlind(wait.job) ? { ...wait, reason: 'healthy' } : wait,
      ),
      launchers,
    );
    this.plan(snapshot, decision);
  }

  /** What is to bring the next pass about. */
  private plan({ jobs, cards, nowMs }: Snapshot, { lacks, waits }: Decision): void {
    const holders: Job[] = jobs.filter(({ held }) => held.length > 0);
    this.inboxes.watch(holders.map(({ id }) => id));
    // Room is kept for these, or expected of them, so it must be known if they stop.
    const owing: Job[] = jobs.filter(
      ({ state, headMs }) => state === 'keeping' || state === 'leaving' || (state === 'waiting' && headMs !== null),
    );
    const isTimed: boolean = nowMs >= this.nextPassMs;
    for (const { id } of isTimed ? owing : []) this.messenger.ping(this.reader.launchers.get(id) as LauncherNotice);

    // Nobody announces the end of a job that has outlived its launcher.
    const orphans: Job[] = waits.length > 0 ? holders.filter(({ id }) => !this.reader.launchers.get(id)?.hasOwner) : [];
    this.lacks = new Map();
    for (const { uuid, freeBytes } of cards) {
      const bytes: number | undefined = orphans.some(({ held }) => held.includes(uuid)) ? 1 : lacks.get(uuid);
      if (bytes !== undefined) this.lacks.set(uuid, { bytes, leastFree: freeBytes });
    }
    const isBusy: boolean = orphans.length > 0 || holders.some(({ state }) => state !== 'running');
    // Nor that a lease has lapsed, or that a process has published its exact use. Both come soon after a change.
    this.followUps = isTimed ? this.followUps + 1 : 0;
    const followUpMs: number = this.lacks.size > 0 ? FOLLOW_UP_MS * 2 ** this.followUps : Infinity;
    const timedMs: number = nowMs + Math.min(followUpMs, isBusy ? BUSY_PASS_MS : PASS_MS);
    this.nextPassMs = isTimed ? timedMs : Math.min(this.nextPassMs, timedMs);
  }

  private tellOfDriver(error: unknown): void {
    if (!(error instanceof VgpuError)) throw error;
    this.reader.readNotices();
    const { launchers } = this.reader;
    this.inboxes.list(new Set(launchers.keys()));
    this.inboxes.watch([]);
    const waiting = [...launchers.values()].filter(({ state }) => state === 'waiting');
    const waits = waiting.sort((a, b) => a.arrivalMs - b.arrivalMs);
    this.messenger.findSilent(launchers, Infinity);
    this.messenger.tell(
      waits.map(({ id }): Standing => ({ job: id, reason: 'driver', group: null, roomBytes: 0 })),
      launchers,
    );
    this.lacks = new Map();
    this.nextPassMs = Date.now() + PASS_MS;
  }

  /** Until a pass is due. */
  private async rest(): Promise<void> {
    const lengthMs: number = Math.min(this.nextPassMs, this.messenger.nextSilenceMs) - Date.now();
    for (const endMs: number = performance.now() + Math.min(lengthMs, PASS_MS); ; ) {
      const leftMs: number = Math.max(0, Math.ceil(endMs - performance.now()));
      const polls: boolean = this.lacks.size > 0 && !this.reader.mustLetGo;
      if (this.inboxes.sleep(Math.min(leftMs, polls ? CARD_POLL_MS : BEAT_MS)) || leftMs === 0) return;
      if (this.hasHealthChanged()) return;
      if (!polls) await turn();
      else if (await this.hasEnoughBeenFreed()) return;
    }
  }

  private hasHealthChanged(): boolean {
    if (performance.now() < this.healthDueMs) return false;
    this.healthDueMs = performance.now() + HEALTH_POLL_MS;
    const before: boolean = this.reader.mustLetGo;
    this.reader.readHealth();
    return this.reader.mustLetGo !== before;
  }

  private async hasEnoughBeenFreed(): Promise<boolean> {
    const cards = await this.reader.readCards().catch(() => undefined);
    if (!cards) return true;
    return cards.some(({ uuid, freeBytes }) => {
      const lack = this.lacks.get(uuid);
      if (!lack || freeBytes === null) return false;
      lack.leastFree = Math.min(lack.leastFree, freeBytes);
      return freeBytes - lack.leastFree >= lack.bytes;
    });
  }
}
