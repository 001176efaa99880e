// The watcher's policy: when to ask NVML what, and what to do when it fails. It does no input or output of its own.
import type { Answer, NvmlSession, Reading } from '../../core/addon';
import { settlesWithin } from '../../core/timers';
import { Events } from './events';
import type { KernelLog } from './kernel-log';
import { failedVerdict, hungVerdict, type KnownCards, troubleOf } from './known-cards';
import type { Pauses } from './pause';
import type { ReadResult } from './read-once';
import type { Reporter } from './reporter';
import { Backoff, sleep } from './timers';
import type { Verdict } from './types';

const WAIT_MS = 1_000;
/** A wait can't be interrupted, so it is shorter where a pause must be obeyed at once. */
const SHORT_WAIT_MS = 200;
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
/** While a card awaits its reset, the time between two readings grows from the first of these to the second. */
const FIRST_LOOK_MS = 2_000;
const RAREST_LOOK_MS = 30_000;

export interface WatcherParts {
  known: KnownCards;
  reporter: Reporter;
  connect: () => NvmlSession;
  /** Reads every card and keeps none open. */
  readOnce: () => Promise<ReadResult>;
  /** Whether such a reading is under way, the watcher's or another's. */
  isReading: () => boolean;
  pauses: Pick<Pauses, 'current' | 'mayBeSudden'>;
  log: Pick<KernelLog, 'read'> | undefined;
  /** Called whenever the cards may have changed. */
  publish: () => void;
}

/** Ends a session. `known.trouble` says why. */
class SessionFailed extends Error {}

/** NVML opens every card or none. So the watcher listens to all, or looks at them now and then, or leaves them alone. */
type Mode = 'listening' | 'looking' | 'paused' | 'disabled';

function layoutOf(readings: Reading[]): string {
  return readings.map(({ uuid, failure }) => `${uuid} ${failure?.code}`).join();
}

export class Watcher {
  private readonly retries = new Backoff(250, 30_000);
  private readonly probations = new Backoff(5_000, 60_000);
  /** How long NVML must work before it counts as recovered. It grows with each new failure, so that flapping stays quiet. */
  private probationMs = 0;
  private recovered = false;
  private readonly events: Events;
  /** When the cards were last read by a session or a look. */
  private readAt = -Infinity;
  /** Sessions whose thread is stuck in NVML. */
  private readonly abandoned = new Set<NvmlSession>();

  constructor(
    private readonly parts: WatcherParts,
    private readonly signal: AbortSignal,
  ) {
    this.events = new Events(parts.known, parts.reporter, parts.log);
  }

  /** Runs until the signal. */
  async run(): Promise<void> {
    this.stopHearing();
    while (!this.signal.aborted) {
      const mode = this.mode();
      if (mode !== 'paused') this.parts.known.pause = null;
      if (mode === 'listening') await this.listen();
      else if (mode === 'looking') await this.awaitReset();
      else await this.sitOut(mode);
    }
  }

  /** As `KnownCards.clear`. What was logged before the operator's word must not mark the card after it. */
  clear(card: string): string[] {
    if (this.parts.known.xidSource === 'log') this.events.fromLog();
    return this.parts.known.clear(card);
  }

  private mode(): Mode {
    const { known, pauses } = this.parts;
    if (pauses.current()) return 'paused';
    if (known.rules.nothingChecked) return 'disabled';
    return known.awaitsReset ? 'looking' : 'listening';
  }

  private stays(mode: Mode): boolean {
    return !this.signal.aborted && this.mode() === mode;
  }

  /** No card is called healthy at a time when its Xid would go unseen. */
  private stopHearing(): void {
    this.parts.known.xidSource = this.parts.log ? 'log' : 'none';
  }

  /** A pause is announced only once it is true that this process has no card open. */
  private async sitOut(mode: Mode): Promise<void> {
    const { known, pauses, isReading } = this.parts;
    if (mode === 'paused' && !isReading() && this.abandoned.size === 0) known.pause = pauses.current();
    if (mode === 'disabled' || known.pause || this.abandoned.size > 0) this.takeLog();
    await sleep(mode === 'paused' && !known.pause ? SHORT_WAIT_MS : WAIT_MS, this.signal);
  }

  /** Returns whether a card must be read. */
  private takeLog(): boolean {
    const urgent = this.events.fromLog();
    this.events.noteHarmless();
    this.parts.publish();
    return urgent;
  }

  /** Keeps no card open, and reads them all ever more rarely: for evidence of the reset, and for other faults. */
  private async awaitReset(): Promise<void> {
    const delays = new Backoff(FIRST_LOOK_MS, RAREST_LOOK_MS);
    let delayMs = delays.next();
    while (this.stays('looking')) {
      // What was saved may be out of date, so the first line waits for NVML.
      if (this.readAt > -Infinity && this.takeLog()) {
        delays.reset();
        delayMs = Math.min(delayMs, FIRST_LOOK_MS);
      }
      const leftMs = this.readAt + delayMs - performance.now();
      if (leftMs > 0) await sleep(Math.min(Math.ceil(leftMs), WAIT_MS), this.signal);
      else {
        await this.look();
        delayMs = delays.next();
      }
    }
  }

  private async look(): Promise<void> {
    const { known, readOnce } = this.parts;
    const result = await readOnce();
    this.readAt = performance.now();
    const trouble = troubleOf(result);
    if (trouble) return this.noteTrouble(trouble);
    known.read(result.readings);
    // Whether the wait for events works again is for the next session to say.
    if (known.awaitsReset) known.trouble = null;
  }

  /** One session, and the rest before the next. */
  private async listen(): Promise<void> {
    const nvml = this.parts.connect();
    let nextAt = performance.now() + BATCH_MS;
    let failed = false;
    try {
      await this.runSession(nvml);
    } catch (error) {
      if (!(error instanceof SessionFailed)) throw error;
      failed = true;
    }
    this.stopHearing();
    await this.close(nvml);
    // A session that ended by choice is followed at once, unless it was very short.
    if (failed) nextAt = performance.now() + this.retries.next();
    while (this.stays('listening') && performance.now() < nextAt) {
      if (failed) this.takeLog();
      await sleep(Math.min(Math.ceil(nextAt - performance.now()), WAIT_MS), this.signal);
    }
  }

  /** It returns when the cards must be let go of, or are not the ones that it began with. */
  private async runSession(nvml: NvmlSession): Promise<void> {
    const { known, publish, pauses } = this.parts;
    await this.askOrFail(nvml, nvml.open());
    this.events.fromLog();
    const readings = await this.inspect(nvml);
    known.xidSource = 'events';
    this.events.startSession(readings);
    let urgent = this.events.fromLog();
    publish();

    const hasEvents = readings.some((reading) => reading.events);
    const ended = new AbortController();
    void this.awaitNewList(readings, AbortSignal.any([ended.signal, this.signal])).then((isNew) => {
      if (isNew && !ended.signal.aborted) this.events.sessionIsStale = true;
    });
    const openedAt = performance.now();
    try {
      while (urgent || this.stays('listening')) {
        const startedAt = performance.now();
        const fullMs = pauses.mayBeSudden() ? SHORT_WAIT_MS : WAIT_MS;
        const waitMs = urgent || known.trouble?.reason === 'starting' ? 0 : fullMs;
        const answer = hasEvents ? await this.ask(nvml, nvml.wait(waitMs, BATCH_EVENTS)) : { readings: [], events: [] };
        if (this.events.fromNvml(answer.events, answer.failure !== undefined)) urgent = true;
        this.throwIfFailed(answer);
        if (this.events.sessionIsStale) break;
        if (urgent) publish();
        const isDue = urgent || startedAt >= this.readAt + POLL_MS;
        if (isDue && layoutOf(await this.inspect(nvml)) !== layoutOf(readings)) break;
        urgent = false;
        this.noteSuccess(performance.now() - openedAt);
        this.events.noteHarmless();
        publish();
        if (known.awaitsReset) break;
        // A wait may return early for any reason; the loop keeps its own pace.
        await sleep(startedAt + (answer.events.length ? BATCH_MS : waitMs) - performance.now(), this.signal);
      }
    } finally {
      ended.abort();
    }
    publish();
    if (hasEvents) await this.takeLastEvents(nvml, openedAt + BATCH_MS);
  }

  private async inspect(nvml: NvmlSession): Promise<Reading[]> {
    const { readings } = await this.askOrFail(nvml, nvml.inspect([]));
    this.readAt = performance.now();
    this.parts.known.read(readings);
    return readings;
  }

  /** NVML may keep the list of cards that it started with. Says whether a fresh start finds others. */
  private async awaitNewList(readings: Reading[], signal: AbortSignal): Promise<boolean> {
    const { known, readOnce } = this.parts;
    const names = (list: Reading[]): string => list.map(({ uuid }) => uuid ?? '?').join();
    while (known.cards.some(({ saved, failure }) => failure || saved.index === null)) {
      await sleep(RAREST_LOOK_MS, signal);
      if (signal.aborted) break;
      const fresh = await readOnce();
      if (!troubleOf(fresh) && names(fresh.readings) !== names(readings)) return true;
    }
    return false;
  }

  /** What is queued goes with the event set, and faults often come together. So a session listens to its very end. */
  private async takeLastEvents(nvml: NvmlSession, endAt: number): Promise<void> {
    await sleep(endAt - performance.now(), this.signal);
    if (this.signal.aborted) return;
    this.stopHearing();
    const { events, failure } = await this.ask(nvml, nvml.wait(0, BATCH_EVENTS));
    if (this.events.fromNvml(events, failure !== undefined) && !this.events.sessionIsStale) await this.inspect(nvml);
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
      void request.then(({ events }) => this.events.fromNvml(events, true) && this.faultUndecided());
      throw new SessionFailed();
    }
    return request;
  }

  private async close(nvml: NvmlSession): Promise<void> {
    const closing = nvml.close();
    void closing.then(() => this.abandoned.delete(nvml));
    if (!this.abandoned.has(nvml)) await this.ask(nvml, closing).catch(() => undefined);
  }
}
