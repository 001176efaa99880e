import { nvmlLibrary } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { askWatcher, watcherNames } from './control';
import { failedVerdict, hungVerdict, KnownCards } from './known-cards';
import { READ_DEADLINE_MS, readOnce } from './read-once';
import { SharedFaults } from './shared-faults';
import { type HealthOptions, Store, stateFolder } from './store';
import type { HealthStatus } from './types';
import { XidRules } from './xids';

interface CheckOptions extends HealthOptions {
  /** Whether a look at the cards is recorded, so that the next can tell that one has vanished. Default: true. */
  remember?: boolean;
  onWarning?: (message: string) => void;
  signal?: AbortSignal;
}

/** What a running watcher knows, or undefined if none runs. */
export async function watchedHealth(options: HealthOptions = {}): Promise<HealthStatus | undefined> {
  const folder = stateFolder(options);
  for (const name of watcherNames(folder)) {
    const reply = await askWatcher(folder, name, {});
    if (reply) return reply.status;
  }
  return undefined;
}

/** A running watcher's state. Without one: the faults on record, and what NVML says now. */
export async function checkHealth(options: CheckOptions = {}): Promise<HealthStatus> {
  const watched = await watchedHealth(options);
  if (watched) return watched;

  const rules = new XidRules(options.env);
  const disabled = rules.nothingChecked;
  const { readings, failure, hungCall } = disabled
    ? { readings: [] }
    : await readOnce(nvmlLibrary(options), options.signal);
  const store = new Store(stateFolder(options), (message) => options.onWarning?.(message));
  const known = new KnownCards(store.load(), rules);
  for (const warning of rules.warnings) options.onWarning?.(warning);
  if (failure) known.trouble = failedVerdict(failure);
  else if (hungCall) known.trouble = hungVerdict(hungCall, READ_DEADLINE_MS);
  else if (!disabled) {
    known.trouble = null;
    known.read(readings);
    if (options.remember ?? true) store.save(known.saved);
  }
  if (options.remember ?? true) new SharedFaults(options).publish(known.saved);
  return known.status(null);
}

/**
 * Records that a card was reset, or taken out. `card` is an index, a UUID or `all`. Returns the UUIDs
 * of the cards that had something to clear.
 */
export async function clearFault(card: string, options: HealthOptions = {}): Promise<string[]> {
  if (!/^(all|\d+|GPU-[\da-f-]{36})$/i.test(card.trim())) {
    throw new VgpuError('USAGE', `${JSON.stringify(card)} names no card. Give an index, a whole UUID or "all".`);
  }
  const folder = stateFolder(options);
  const replies = await Promise.all(watcherNames(folder).map((name) => askWatcher(folder, name, { clear: card })));
  const cleared = replies.flatMap((reply) => reply?.cleared ?? []);

  const store = new Store(folder, (message) => {
    throw new VgpuError('FAILED', message);
  });
  const known = new KnownCards(store.load(), new XidRules(options.env));
  const shared = new SharedFaults(options);
  cleared.push(...shared.clear(known.saved.find(({ index }) => String(index) === card.trim())?.uuid ?? card));
  cleared.push(...known.clear(card));
  shared.publish(known.saved);
  store.save(known.saved);
  return [...new Set(cleared)];
}
