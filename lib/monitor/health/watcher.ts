// The watcher's policy: when to ask NVML what, and what to do when it fails. It does no input or output of its own.
import type { Answer, NvmlEvent, NvmlSession, Reading } from '../../core/addon';
import { settlesWithin } from '../../core/timers';
import { failedVerdict, hungVerdict, type KnownCards } from './known-cards';
import { EVENT_ECC_CORRECTED, EVENT_ECC_UNCORRECTED, EVENT_RECOVERY_ACTION, EVENT_XID } from './nvml';
import type { Reporter } from './reporter';
import { Backoff, pause } from './timers';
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
  known: KnownCards;
  reporter: Reporter;
  connect: () => NvmlSession;
  /** Reads every card and keeps no handle. */
  readOnce: () => Promise<Reading[]>;
  /** Called whenever the cards may have changed. */
  publish: () => void;
}

/** Ends a session. `known.trouble` says why. */
class SessionFailed extends Error {}

function layoutOf(readings: Reading[]): string {
  return readings.map(({ uuid, failure }) => `${uuid} ${failure?.code}`).join();
}

export class Watcher {
  private readonly retries = new Backoff(250, 30_000);
  private readonly probations = new Backoff(5_000, 60_000);
  /** How long NVML must work before it counts as recovered. It grows with each new failure, so that flapping stays quiet. */
  private probationMs = 0;
  private recovered = false;
  /** Sessions in a row that found the cards elsewhere than expected. */
  private layoutChanges = 0;
  private mustReadAll = false;
  /** Sessions whose thread is stuck in NVML. */
  private readonly abandoned = new Set<NvmlSession>();

  constructor(
    private readonly parts: WatcherParts,
    private readonly signal: AbortSignal,
  ) {}

  /** Runs until the signal. */
  async run(): Promise<void> {
    if (this.parts.known.rules.nothingChecked) return;
    await Promise.all([this.watch(), this.awaitResets()]);
  }

  private async watch(): Promise<void> {
    while (!this.signal.aborted) {
      const nvml = this.parts.connect();
      const startedAt = performance.now();
      let failed = false;
      try {
        await this.runSession(nvml);
      } catch (error) {
        if (!(error instanceof SessionFailed)) throw error;
        failed = true;
      }
      await this.close(nvml);
      // Events are lost between sessions, so one that ended by choice is followed at once, unless it was very short.
      const soonest = startedAt + (this.layoutChanges > 2 ? POLL_MS : BATCH_MS);
      await pause(failed ? this.retries.next() : soonest - performance.now(), this.signal);
    }
  }

  /** One session. It returns when another is needed, to release a card or to watch one again. */
  private async runSession(nvml: NvmlSession): Promise<void> {
    const { known, publish } = this.parts;
    const skip = this.mustReadAll ? [] : known.released;
    // A driver that shows no cards unless it may attach them all would otherwise seem to change its layout for ever.
    await this.askOrFail(nvml, nvml.open(skip.length === 0 || this.layoutChanges >= 2));
    const { readings } = await this.askOrFail(nvml, nvml.inspect(skip));
    this.mustReadAll = skip.length > 0 && !known.sameLayout(readings, skip);
    if (this.mustReadAll) {
      this.layoutChanges++;
      return;
    }
    if (skip.length > 0) this.layoutChanges = 0;
    known.read(readings, skip);
    publish();

    const hasEvents = readings.some((reading) => reading.events);
    const openedAt = performance.now();
    let pollAt = openedAt + POLL_MS;
    while (!this.signal.aborted && String(known.released) === String(skip)) {
      const startedAt = performance.now();
      const waitMs = known.trouble?.reason === 'starting' ? 0 : WAIT_MS;
      const answer = hasEvents ? await this.ask(nvml, nvml.wait(waitMs, BATCH_EVENTS)) : { readings: [], events: [] };
      const urgent = this.takeEvents(answer.events);
      this.throwIfFailed(answer);
      if (urgent) publish();
      if (urgent || startedAt >= pollAt) {
        pollAt = startedAt + POLL_MS;
        const { readings: fresh } = await this.askOrFail(nvml, nvml.inspect(skip));
        if (fresh.length === readings.length) known.read(fresh, skip);
        if (layoutOf(fresh) !== layoutOf(readings)) break;
      }
      this.noteSuccess(performance.now() - openedAt);
      this.noteHarmless(answer.events);
      publish();
      if (String(known.released) !== String(skip)) break;
      // A wait may return early for any reason; the loop keeps its own pace.
      await pause(startedAt + (answer.events.length ? BATCH_MS : waitMs) - performance.now(), this.signal);
    }
    this.faultUndecided();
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
    const { known } = this.parts;
    let urgent = false;
    for (const { uuid, type, data } of events) {
      const card = known.withUuid(uuid);
      if (type === EVENT_XID) {
        const xid = Math.min(data, XID_UNKNOWN);
        const xidClass = known.rules.classOf(xid);
        card?.countXid(xid, xidClass);
        card?.applyXid(xid, `Xid ${xid}`);
        urgent ||= !isHarmless(xidClass) && xidClass !== 'disabled';
      } else if (type === EVENT_ECC_UNCORRECTED && card) {
        card.eccErrors.uncorrected++;
        card.applyXid(XID_DOUBLE_BIT_ECC, 'an uncorrected ECC error');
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
    const { known, reporter } = this.parts;
    for (const { uuid, type, data } of events) {
      const card = known.withUuid(uuid);
      const xid = Math.min(data, XID_UNKNOWN);
      const xidClass = known.rules.classOf(xid);
      if (type === EVENT_XID && xidClass !== 'disabled' && !card?.saved.fault)
        reporter.note(card?.label, xid, xidClass);
    }
  }

  private faultUndecided(): void {
    for (const card of this.parts.known.cards) card.faultIfUndecided();
    this.parts.publish();
  }

  private noteSuccess(forMs: number): void {
    const { known } = this.parts;
    if (known.trouble && forMs >= this.probationMs) {
      this.recovered = known.trouble.reason !== 'starting';
      known.trouble = null;
    }
    if (forMs >= STEADY_MS) {
      this.retries.reset();
      this.probations.reset();
      this.probationMs = 0;
      this.recovered = false;
    }
  }

  private noteTrouble(verdict: Verdict): void {
    if (this.recovered) this.probationMs = this.probations.next();
    this.recovered = false;
    this.parts.known.trouble = verdict;
    this.faultUndecided();
  }

  private throwIfFailed(answer: Answer): Answer {
    if (!answer.failure) return answer;
    this.noteTrouble(failedVerdict(answer.failure));
    throw new SessionFailed();
  }

  private async askOrFail(nvml: NvmlSession, request: Promise<Answer>): Promise<Answer> {
    return this.throwIfFailed(await this.ask(nvml, request));
  }

  /** A call that is merely slow is waited for. One that stays stuck keeps its thread, and the watcher takes another. */
  private async ask(nvml: NvmlSession, request: Promise<Answer>): Promise<Answer> {
    if (await settlesWithin(request, HUNG_MS, { ref: false })) return request;
    this.noteTrouble(hungVerdict(nvml.currentCall(), HUNG_MS));
    while (!(await settlesWithin(request, ABANDON_MS, { ref: false }))) {
      if (this.abandoned.size >= MOST_ABANDONED) continue;
      this.abandoned.add(nvml);
      // What the call brings in the end may be a fatal event.
      void request.then(({ events }) => this.takeEvents(events) && this.faultUndecided());
      throw new SessionFailed();
    }
    return request;
  }

  private async close(nvml: NvmlSession): Promise<void> {
    const closing = nvml.close();
    void closing.then(() => this.abandoned.delete(nvml));
    if (!this.abandoned.has(nvml)) await this.ask(nvml, closing).catch(() => undefined);
  }

  /** Reads the released cards, ever more rarely, for evidence of a reset. */
  private async awaitResets(): Promise<void> {
    const { known, readOnce, publish } = this.parts;
    const delays = new Backoff(2_000, 60_000);
    let watched = '';
    let readAt = 0;
    while (!this.signal.aborted) {
      const released = String(known.released);
      if (released !== watched) {
        watched = released;
        delays.reset();
        readAt = performance.now() + delays.next();
      } else if (released && !known.trouble && performance.now() >= readAt) {
        known.readFaulted(await readOnce().catch(() => []));
        publish();
        readAt = performance.now() + delays.next();
      }
      await pause(known.trouble ? POLL_MS : WAIT_MS, this.signal);
    }
  }
}
