import { EventEmitter, once } from 'node:events';
import { addon, type NvmlSession } from '../../core/addon';
import { nvmlLibrary } from '../../core/cards';
import { resolveTarget } from '../../core/target';
import { listen, type Reply } from './control';
import { KernelLog } from './kernel-log';
import { KnownCards } from './known-cards';
import { connect, failureToAsk } from './nvml';
import { Pauses } from './pause';
import { isReading, type ReadResult, readOnce } from './read-once';
import { Reporter } from './reporter';
import { SharedFaults } from './shared-faults';
import { type HealthOptions, Store, stateFolder } from './store';
import type { HealthChange, HealthStatus } from './types';
import { Watcher, type WatcherParts } from './watcher';
import { XidRules } from './xids';

/** The machine's folder may be emptied, but is too long to list at each wait. */
const RETELL_MS = 1000;

export interface WatchOptions extends HealthOptions {
  onChange?: (change: HealthChange) => void;
}

export interface HealthWatcher {
  status(): HealthStatus;
  /** Returns at once, even while an NVML call is stuck. No change is reported afterwards. */
  stop(): void;
}

/** Watches every card until `stop`, and answers `checkHealth` in other processes meanwhile. */
export async function watchHealth(options: WatchOptions = {}): Promise<HealthWatcher> {
  addon(); // fails here if it is not built
  const library = nvmlLibrary(options);
  const { env } = resolveTarget(options);
  const folder = stateFolder(options);
  const stopping = new AbortController();
  const { signal } = stopping;
  const reporter = new Reporter((change) => options.onChange?.(change));
  const store = new Store(folder, (message) => reporter.warn(message));
  const known = new KnownCards(store.load(), new XidRules(options.env));
  for (const warning of known.rules.warnings) reporter.warn(warning);

  const shared = new SharedFaults(options);
  let told = { faults: '', at: -Infinity };
  const since = new Date().toISOString();
  const status = (): HealthStatus => known.status(since);
  const started = new EventEmitter();
  const ready = once(started, 'ready');
  const publish = (): void => {
    if (signal.aborted) return;
    const now = status();
    store.save(known.saved);
    const faults: string = known.saved.map(({ fault }) => fault?.time).join();
    if (faults !== told.faults || performance.now() - told.at >= RETELL_MS) {
      shared.publish(known.saved);
      told = { faults, at: performance.now() };
    }
    reporter.report(now);
    if (now.overall?.reason !== 'starting') started.emit('ready');
  };

  const log = known.rules.nothingChecked ? undefined : KernelLog.open(env);
  const parts: WatcherParts = {
    known,
    reporter,
    publish,
    connect: (): NvmlSession => connect(library),
    readOnce: (): Promise<ReadResult> =>
      readOnce({ ...options, signal }).catch((error: Error) => ({
        readings: [],
        failure: failureToAsk('fork', error),
      })),
    isReading,
    pauses: new Pauses(folder, env),
    log,
  };
  const watcher = new Watcher(parts, signal);

  const stopListening = await listen(folder, async ({ clear }): Promise<Reply> => {
    await ready;
    const cleared = clear === undefined ? [] : watcher.clear(clear);
    if (cleared.length) publish();
    return { status: status(), cleared };
  }).catch((error: NodeJS.ErrnoException) => {
    reporter.warn(`cannot listen in ${folder} (${error.code}), so "health --once" and "top" won't find this watcher`);
  });

  void watcher.run();
  const alive = setInterval(() => undefined, 2 ** 30); // NVML's thread does not keep the process alive

  return {
    status,
    stop(): void {
      if (signal.aborted) return;
      stopping.abort();
      clearInterval(alive);
      log?.close();
      stopListening?.();
    },
  };
}
