import type { NvmlSession, Reading } from '../../core/addon';
import { addon } from '../../core/addon';
import { nvmlLibrary } from '../../core/cards';
import { listen, type Reply } from './control';
import { connect } from './nvml';
import { type HealthOptions, stateFolder } from './options';
import { Reporter } from './reporter';
import { Roster } from './roster';
import { Store } from './store';
import { survey } from './survey';
import type { HealthChange, HealthStatus } from './types';
import { Watcher } from './watcher';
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
  const roster = new Roster(store.load(), new XidRules(options.env ?? process.env));
  for (const warning of roster.rules.warnings) reporter.warn(warning);

  const since = new Date().toISOString();
  const status = (): HealthStatus => roster.status(since);
  let settle: () => void;
  const settled = new Promise<void>((resolve) => {
    settle = resolve;
  });
  const publish = (): void => {
    if (signal.aborted) return;
    const now = status();
    store.save(roster.saved);
    reporter.report(now);
    if (now.overall?.reason !== 'starting') settle();
  };

  const stopListening = await listen(folder, async ({ clear }): Promise<Reply> => {
    await settled;
    const cleared = clear === undefined ? [] : roster.clear(clear);
    if (cleared.length) publish();
    return { status: status(), cleared };
  }).catch((error: NodeJS.ErrnoException) => {
    reporter.warn(`cannot listen in ${folder} (${error.code}), so "health --once" and "top" won't find this watcher`);
  });

  // With checks disabled, this is the only line. Otherwise what was saved may be out of date, so NVML speaks first.
  if (roster.rules.nothingChecked) publish();
  const watcher = new Watcher(
    {
      roster,
      reporter,
      publish,
      connect: (): NvmlSession => connect(library),
      survey: async (): Promise<Reading[] | undefined> =>
        (await survey(library, signal).catch(() => undefined))?.readings,
    },
    signal,
  );
  void watcher.run();
  const alive = setInterval(() => undefined, 2 ** 30);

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
