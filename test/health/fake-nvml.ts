// A scripted NVML on vitest's fake clock, with the real watcher over it.
import { afterEach, beforeEach, onTestFinished, vi } from 'vitest';
import type { Answer, NvmlEvent, Reading } from '../../lib/core/addon';
import type { LoggedXid } from '../../lib/monitor/health/kernel-log';
import { KnownCards } from '../../lib/monitor/health/known-cards';
import { EVENT_XID, WATCHED_EVENTS } from '../../lib/monitor/health/nvml';
import { Reporter } from '../../lib/monitor/health/reporter';
import type { SavedCard } from '../../lib/monitor/health/tracked-card';
import type { HealthChange, Verdict } from '../../lib/monitor/health/types';
import { Watcher } from '../../lib/monitor/health/watcher';
import { XidRules } from '../../lib/monitor/health/xids';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const UNKNOWN = { call: 'nvmlEventSetWait_v2', code: 999, message: 'Unknown Error' };
export const LOST = { call: 'nvmlDeviceGetHandleByIndex_v2', code: 15, message: 'GPU is lost' };
export const pass = (ms: number) => vi.advanceTimersByTimeAsync(ms);

const after = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

export class FakeNvml {
  cards: Omit<Reading, 'index'>[];
  queue: NvmlEvent[] = [];
  /** Each replaces a request's answer while it is set, and returns one. */
  onOpen?: () => Partial<Answer> | Promise<Partial<Answer>> | undefined;
  onWait?: (most: number) => Partial<Answer> | Promise<Partial<Answer>> | undefined;
  /** A driver that keeps, for each start, the cards that it found then. */
  keepsItsList = false;
  /** The kernel's log, where it can be read. */
  log?: LoggedXid[];
  pause: Verdict | null = null;
  opens: number[] = [];
  waits = 0;
  singleReads = 0;
  reading = 0;
  /** The cards that each has registered. */
  readonly sessions = new Set<Set<string | undefined>>();

  constructor(count = 2) {
    this.cards = Array.from({ length: count }, (_, i) => ({
      uuid: `GPU-${i}`,
      busId: `bus-${i}`,
      events: WATCHED_EVENTS,
      recoveryAction: 0,
    }));
  }

  /** As with NVIDIA's, a start opens every card. */
  get isOpen() {
    return this.sessions.size + this.reading > 0;
  }

  xid(card: number, data: number, isFirst = false) {
    const uuid = `GPU-${card}`;
    this.log?.push({ busId: `bus-${card}`, xid: data, isFirst });
    if ([...this.sessions].some((cards) => cards.has(uuid))) this.queue.push({ uuid, type: EVENT_XID, data });
  }

  read(): Reading[] {
    return this.cards.map((card, index) => (card.failure ? { failure: card.failure, index } : { ...card, index }));
  }

  async readOnce() {
    this.singleReads++;
    this.reading++;
    await after(50);
    const readings = this.read();
    await after(50);
    this.reading--;
    return { readings };
  }

  connect() {
    const handles = new Set<string | undefined>();
    let found: Reading[] = [];
    const kept = () =>
      found.map(({ uuid, index }) => ({
        ...(this.read().find((now) => uuid && now.uuid === uuid) ?? { failure: LOST }),
        index,
      }));
    let last: Promise<unknown> = Promise.resolve();
    // Like the real thread, it does one request at a time, and none takes no time at all.
    const queued = (work: () => Promise<Partial<Answer>> | Partial<Answer>) => {
      const answer = last.then(() => after(1)).then(async () => ({ readings: [], events: [], ...(await work()) }));
      last = answer;
      return answer;
    };
    return {
      currentCall: () => 'nvmlSomething',
      open: () =>
        queued(() => {
          this.opens.push(performance.now());
          this.sessions.add(handles);
          found = this.read();
          return this.onOpen?.() ?? {};
        }),
      inspect: () =>
        queued(() => {
          const readings = this.keepsItsList ? kept() : this.read();
          for (const { uuid } of readings) handles.add(uuid);
          return { readings };
        }),
      wait: (timeoutMs: number, most: number) =>
        queued(async () => {
          this.waits++;
          const scripted = this.onWait?.(most);
          if (scripted) return scripted;
          if (!this.queue.length) await after(timeoutMs);
          return { events: this.queue.splice(0, most) };
        }),
      close: () =>
        queued(() => {
          this.sessions.delete(handles);
          this.queue = [];
          return {};
        }),
    };
  }
}

export function startWatcher(
  nvml: FakeNvml,
  { env = {}, saved = [] }: { env?: NodeJS.ProcessEnv; saved?: SavedCard[] } = {},
) {
  const lines: HealthChange[] = [];
  const stopping = new AbortController();
  const known = new KnownCards(structuredClone(saved), new XidRules(env));
  const reporter = new Reporter((change) => lines.push(change));
  const status = () => known.status('now');
  const parts = {
    known,
    reporter,
    connect: () => nvml.connect(),
    readOnce: () => nvml.readOnce(),
    isReading: () => nvml.reading > 0,
    pauses: { current: () => nvml.pause, mayBeSudden: () => false },
    log: nvml.log && { read: () => (stopping.signal.aborted ? [] : nvml.log!.splice(0)) },
    publish: () => reporter.report(status()),
  };
  nvml.log?.splice(0);
  const watcher = new Watcher(parts, stopping.signal);
  void watcher.run();
  onTestFinished(() => stopping.abort());
  return {
    lines,
    known,
    clear: (card: string) => watcher.clear(card),
    status,
    stop: () => stopping.abort(),
    reasons: () => status().cards.map((card) => card.reason),
  };
}
