// The watcher's policy: when to ask NVML what, and what to do when it fails. It does no input or output of its own.
import type { Answer, NvmlEvent, NvmlSession, Reading } from '../../core/addon';
import { EVENT_ECC_CORRECTED, EVENT_ECC_UNCORRECTED, EVENT_RECOVERY_ACTION, EVENT_XID } from './nvml';
import { Backoff, pause, within } from './pacing';
import type { Reporter } from './reporter';
import { failedVerdict, hungVerdict, type Roster } from './roster';
import type { Verdict } from './types';
import { isHarmless, XID_DOUBLE_BIT_ECC } from './xids';

const WAIT_MS = 1_000;
/** However many events there are, one batch is taken in this time. */
const BATCH_MS = 250;
const BATCH_EVENTS = 256;
const POLL_MS = 10_000;
/** A call is called hung after the first of these, and left behind on its thread after the second too. */
const HUNG_MS = 10_000;
const ABANDON_MS = 50_000;
const MOST_ABANDONED = 3;
/** After working for this long, NVML's earlier failures are forgotten. */
const STEADY_MS = 120_000;
/** NVML's number for an Xid that it doesn't know. */
const XID_UNKNOWN = 999;

export interface WatcherParts {
  roster: Roster;
  reporter: Reporter;
  connect: () => NvmlSession;
  /** Reads every card and keeps no handle. Undefined if NVML can't be asked. */
  survey: () => Promise<Reading[] | undefined>;
  /** Called whenever the roster may have changed. */
  publish: () => void;
}

/** Ends a session. The roster's trouble says why. */
class SessionFailed extends Error {}

function layoutOf(readings: Reading[]): string {
  return readings.map(({ uuid, failure }) => `${uuid} ${failure?.code}`).join();
}

export class Watcher {
  private readonly retries = new Backoff(250, 30_000);
  private readonly probations = new Backoff(5_000, 60_000);
  /** How long NVML must work before it is believed. It grows with each relapse, so that flapping stays quiet. */
  private probationMs = 0;
  private recovered = false;
  /** Sessions in a row that found the cards elsewhere than expected. */
  private surprises = 0;
  private mustSeeAll = false;
  /** Sessions whose thread is stuck in NVML. */
  private readonly abandoned = new Set<NvmlSession>();

  constructor(
    private readonly parts: WatcherParts,
    private readonly signal: AbortSignal,
  ) {}

  /** Runs until the signal. */
  async run(): Promise<void> {
    if (this.parts.roster.rules.nothingChecked) return;
    await Promise.all([this.watch(), this.awaitResets()]);
  }

  private async watch(): Promise<void> {
    while (!this.signal.aborted) {
      const nvml = this.parts.connect();
      const startedAt = performance.now();
      let failed = false;
      try {
        await this.attend(nvml);
      } catch (error) {
        if (!(error instanceof SessionFailed)) throw error;
        failed = true;
      }
      await this.close(nvml);
      // Events are lost between sessions, so one that ended by choice is followed at once, unless it was very short.
      const soonest = startedAt + (this.surprises > 2 ? POLL_MS : BATCH_MS);
      await pause(failed ? this.retries.next() : soonest - performance.now(), this.signal);
    }
  }

  /** One session. It returns when another is needed, to let go of a card or to take one up. */
  private async attend(nvml: NvmlSession): Promise<void> {
    const { roster, publish } = this.parts;
    const skip = this.mustSeeAll ? [] : roster.released;
    // A driver that shows no cards unless it may attach them all would otherwise surprise us for ever.
    await this.must(nvml, nvml.open(skip.length === 0 || this.surprises >= 2));
    const { readings } = await this.must(nvml, nvml.inspect(skip));
    this.mustSeeAll = skip.length > 0 && !roster.sameLayout(readings, skip);
    if (this.mustSeeAll) {
      this.surprises++;
      return;
    }
    if (skip.length > 0) this.surprises = 0;
    roster.read(readings, skip);
    publish();

    const hasEvents = readings.some((reading) => reading.events);
    const openedAt = performance.now();
    let pollAt = openedAt + POLL_MS;
    while (!this.signal.aborted && String(roster.released) === String(skip)) {
      const startedAt = performance.now();
      const waitMs = roster.trouble?.reason === 'starting' ? 0 : WAIT_MS;
      const answer = hasEvents ? await this.ask(nvml, nvml.wait(waitMs, BATCH_EVENTS)) : { readings: [], events: [] };
      const urgent = this.takeEvents(answer.events);
      this.check(answer);
      if (urgent) publish();
      if (urgent || startedAt >= pollAt) {
        pollAt = startedAt + POLL_MS;
        const { readings: fresh } = await this.must(nvml, nvml.inspect(skip));
        if (fresh.length === readings.length) roster.read(fresh, skip);
        if (layoutOf(fresh) !== layoutOf(readings)) break;
      }
      this.worked(performance.now() - openedAt);
      this.noteHarmless(answer.events);
      publish();
      if (String(roster.released) !== String(skip)) break;
      // A wait may return early for any reason; the loop keeps its own pace.
      await pause(startedAt + (answer.events.length ? BATCH_MS : waitMs) - performance.now(), this.signal);
    }
    this.condemnDoubtful();
    if (hasEvents) await this.takeLastEvents(nvml, openedAt + BATCH_MS);
  }

  /** What is queued goes with the event set, and faults often come together. So a session listens to its very end. */
  private async takeLastEvents(nvml: NvmlSession, endAt: number): Promise<void> {
    await pause(endAt - performance.now(), this.signal);
    if (this.signal.aborted) return;
    const { events } = await this.ask(nvml, nvml.wait(0, BATCH_EVENTS));
    this.takeEvents(events);
    this.noteHarmless(events);
    this.parts.publish();
  }

  /** Returns whether the driver's verdict is needed now. */
  private takeEvents(events: NvmlEvent[]): boolean {
    const { roster } = this.parts;
    let urgent = false;
    for (const { uuid, type, data } of events) {
      const card = roster.withUuid(uuid);
      if (type === EVENT_XID) {
        const xid = Math.min(data, XID_UNKNOWN);
        const xidClass = roster.rules.classOf(xid);
        card?.countXid(xid, xidClass);
        card?.suffer(xid, `Xid ${xid}`);
        urgent ||= !isHarmless(xidClass) && xidClass !== 'disabled';
      } else if (type === EVENT_ECC_UNCORRECTED && card) {
        card.eccErrors.uncorrected++;
        card.suffer(XID_DOUBLE_BIT_ECC, 'an uncorrected ECC error');
        urgent = true;
      } else if (type === EVENT_ECC_CORRECTED && card) {
        card.eccErrors.corrected++;
      } else {
        urgent ||= type === EVENT_RECOVERY_ACTION;
      }
    }
    return urgent;
  }

  private noteHarmless(events: NvmlEvent[]): void {
    const { roster, reporter } = this.parts;
    for (const { uuid, type, data } of events) {
      const card = roster.withUuid(uuid);
      const xid = Math.min(data, XID_UNKNOWN);
      const xidClass = roster.rules.classOf(xid);
      if (type === EVENT_XID && xidClass !== 'disabled' && !card?.saved.fault)
        reporter.note(card?.label, xid, xidClass);
    }
  }

  private condemnDoubtful(): void {
    for (const card of this.parts.roster.cards) card.condemnIfDoubtful();
    this.parts.publish();
  }

  private worked(forMs: number): void {
    const { roster } = this.parts;
    if (roster.trouble && forMs >= this.probationMs) {
      this.recovered = roster.trouble.reason !== 'starting';
      roster.trouble = null;
    }
    if (forMs >= STEADY_MS) {
      this.retries.reset();
      this.probations.reset();
      this.probationMs = 0;
      this.recovered = false;
    }
  }

  private troubled(verdict: Verdict): void {
    if (this.recovered) this.probationMs = this.probations.next();
    this.recovered = false;
    this.parts.roster.trouble = verdict;
    this.condemnDoubtful();
  }

  private check(answer: Answer): Answer {
    if (!answer.failure) return answer;
    this.troubled(failedVerdict(answer.failure));
    throw new SessionFailed();
  }

  private async must(nvml: NvmlSession, request: Promise<Answer>): Promise<Answer> {
    return this.check(await this.ask(nvml, request));
  }

  /** A call that is merely slow is waited for. One that stays stuck keeps its thread, and the watcher takes another. */
  private async ask(nvml: NvmlSession, request: Promise<Answer>): Promise<Answer> {
    let answer = await within(request, HUNG_MS);
    if (!answer) this.troubled(hungVerdict(nvml.currentCall(), HUNG_MS));
    while (!answer) {
      answer = await within(request, ABANDON_MS);
      if (!answer && this.abandoned.size < MOST_ABANDONED) {
        this.abandoned.add(nvml);
        // What the call brings in the end may be a fatal event.
        void request.then(({ events }) => this.takeEvents(events) && this.condemnDoubtful());
        throw new SessionFailed();
      }
    }
    return answer;
  }

  private async close(nvml: NvmlSession): Promise<void> {
    const closing = nvml.close();
    void closing.then(() => this.abandoned.delete(nvml));
    if (!this.abandoned.has(nvml)) await this.ask(nvml, closing).catch(() => undefined);
  }

  /** Glances at the released cards, ever more rarely, for evidence of a reset. */
  private async awaitResets(): Promise<void> {
    const { roster, survey, publish } = this.parts;
    const glances = new Backoff(2_000, 60_000);
    let watched = '';
    let glanceAt = 0;
    while (!this.signal.aborted) {
      const released = String(roster.released);
      if (released !== watched) {
        watched = released;
        glances.reset();
        glanceAt = performance.now() + glances.next();
      } else if (released && !roster.trouble && performance.now() >= glanceAt) {
        roster.readFaulted((await survey()) ?? []);
        publish();
        glanceAt = performance.now() + glances.next();
      }
      await pause(roster.trouble ? POLL_MS : WAIT_MS, this.signal);
    }
  }
}
