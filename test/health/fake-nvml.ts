// A scripted NVML on vitest's fake clock, with the real watcher over it.
import { onTestFinished, vi } from 'vitest';
import type { Answer, NvmlEvent, Reading } from '../../lib/core/addon';
import { KnownCards } from '../../lib/monitor/health/known-cards';
import { EVENT_XID, WATCHED_EVENTS } from '../../lib/monitor/health/nvml';
import { Reporter } from '../../lib/monitor/health/reporter';
import type { SavedCard } from '../../lib/monitor/health/tracked-card';
import type { HealthChange } from '../../lib/monitor/health/types';
import { Watcher } from '../../lib/monitor/health/watcher';
import { XidRules } from '../../lib/monitor/health/xids';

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
  /** A driver that lists no card unless it may attach them all. */
  needsAttach = false;
  opens: number[] = [];
  waits = 0;
  singleReads = 0;
  readonly sessions = new Set<Set<string | undefined>>();

  constructor(count = 2) {
    this.cards = Array.from({ length: count }, (_, i) => ({
      uuid: `GPU-${i}`,
      events: WATCHED_EVENTS,
      recoveryAction: 0,
    }));
  }

  holds(uuid: string) {
    return [...this.sessions].some((handles) => handles.has(uuid));
  }

  xid(card: number, data: number) {
    this.queue.push({ uuid: `GPU-${card}`, type: EVENT_XID, data });
  }

  read(skip: number[] = []): Reading[] {
    return this.cards.map((card, index) => (skip.includes(index) ? { index } : { ...card, index }));
  }

  connect() {
    const handles = new Set<string | undefined>();
    let blind = false;
    let last: Promise<unknown> = Promise.resolve();
    // Like the real thread, it does one request at a time, and none takes no time at all.
    const queued = (work: () => Promise<Partial<Answer>> | Partial<Answer>) => {
      const answer = last.then(() => after(1)).then(async () => ({ readings: [], events: [], ...(await work()) }));
      last = answer;
      return answer;
    };
    return {
      currentCall: () => 'nvmlSomething',
      open: (attach: boolean) =>
        queued(() => {
          this.opens.push(performance.now());
          this.sessions.add(handles);
          blind = this.needsAttach && !attach;
          return this.onOpen?.() ?? {};
        }),
      inspect: (skip: number[]) =>
        queued(() => {
          const readings = blind ? [] : this.read(skip);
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
  const readOnce = async () => {
    nvml.singleReads++;
    return nvml.read();
  };
  const parts = { known, reporter, readOnce, connect: () => nvml.connect(), publish: () => reporter.report(status()) };
  void new Watcher(parts, stopping.signal).run();
  onTestFinished(() => stopping.abort());
  return {
    lines,
    known,
    status,
    stop: () => stopping.abort(),
    reasons: () => status().cards.map((card) => card.reason),
  };
}
