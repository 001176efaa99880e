import { EventEmitter, once } from 'node:events';
import { addon, type NvmlSession, type Reading } from '../../core/addon';
import { nvmlLibrary } from '../../core/cards';
import { listen, type Reply } from './control';
import { KnownCards } from './known-cards';
import { connect } from './nvml';
import { readOnce } from './read-once';
import { Reporter } from './reporter';
import { SharedFaults } from './shared-faults';
import { type HealthOptions, Store, stateFolder } from './store';
import type { HealthChange, HealthStatus } from './types';
import { Watcher, type WatcherParts } from './watcher';
import { XidRules } from './xids';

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
  const folder = stateFolder(options);
  const stopping = new AbortController();
  const { signal } = stopping;
  const reporter = new Reporter((change) => options.onChange?.(change));
  const store = new Store(folder, (message) => reporter.warn(message));
  const known = new KnownCards(store.load(), new XidRules(options.env));
  for (const warning of known.rules.warnings) reporter.warn(warning);

  const shared = new SharedFaults(options);
  const since = new Date().toISOString();
  const status = (): HealthStatus => known.status(since);
  const started = new EventEmitter();
  const ready = once(started, 'ready');
  const publish = (): void => {
    if (signal.aborted) return;
    const now = status();
    store.save(known.saved);
    shared.publish(known.saved);
    reporter.report(now);
    if (now.overall?.reason !== 'starting') started.emit('ready');
  };

  const stopListening = await listen(folder, async ({ clear }): Promise<Reply> => {
    await ready;
    const cleared = clear === undefined ? [] : known.clear(clear);
    if (cleared.length) publish();
    return { status: status(), cleared };
  }).catch((error: NodeJS.ErrnoException) => {
    reporter.warn(`cannot listen in ${folder} (${error.code}), so "health --once" and "top" won't find this watcher`);
  });

  // With checks disabled, this is the only line. Otherwise what was saved may be out of date, so the first line waits for NVML.
  if (known.rules.nothingChecked) publish();
  const parts: WatcherParts = {
    known,
    reporter,
    publish,
    connect: (): NvmlSession => connect(library),
    readOnce: async (): Promise<Reading[]> => (await readOnce(library, signal)).readings,
  };
  void new Watcher(parts, signal).run();
  const alive = setInterval(() => undefined, 2 ** 30); // NVML's thread does not keep the process alive

  return {
    status,
    stop(): void {
      if (signal.aborted) return;
      stopping.abort();
      clearInterval(alive);
      stopListening?.();
    },
  };
}
