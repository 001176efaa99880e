import { setTimeout as sleep } from 'node:timers/promises';
import { VgpuError } from '../../core/errors';
import { parseTime } from '../../core/times';
import { askWatcher, watcherNames } from './control';
import { KnownCards, troubleOf } from './known-cards';
import { Pauses } from './pause';
import { READ_DEADLINE_MS, readOnce } from './read-once';
import { SharedFaults } from './shared-faults';
import { type HealthOptions, Store, stateFolder } from './store';
import type { HealthPause, HealthStatus } from './types';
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
  const pause = new Pauses(stateFolder(options), options.env).current();
  const result = rules.nothingChecked || pause ? undefined : await readOnce(options);
  const store = new Store(stateFolder(options), (message) => options.onWarning?.(message));
  const known = new KnownCards(store.load(), rules);
  for (const warning of rules.warnings) options.onWarning?.(warning);
  known.pause = pause;
  known.trouble = result ? troubleOf(result) : null;
  if (result && !known.trouble) {
    known.read(result.readings);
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
  const byWatchers: string[] = replies.flatMap((reply) => reply?.cleared ?? []);

  const store = new Store(folder, (message) => {
    throw new VgpuError('FAILED', message);
  });
  const known = new KnownCards(store.load(), new XidRules(options.env));
  const shared = new SharedFaults(options);
  const uuid: string = known.saved.find(({ index }) => String(index) === card.trim())?.uuid ?? card;
  const cleared = new Set<string>([...byWatchers, ...shared.clear(uuid), ...known.clear(card)]);
  shared.publish(known.saved);
  store.save(known.saved);
  return [...cleared];
}

/** A reading that is under way must end first. */
const LET_GO_MS: number = READ_DEADLINE_MS + 5000;
const LET_GO_POLL_MS = 50;

/**
 * Has the watchers leave the cards alone for a time such as `5m`, or so many seconds, and returns when they have let go.
 * Zero ends a pause. `watchers` is how many were running.
 */
export async function pauseHealth(time: string | number, options: HealthOptions = {}): Promise<HealthPause> {
  const ms: number = parseTime('pause', time);
  const folder = stateFolder(options);
  const untilMs: number = Date.now() + ms;
  const until: string | null = ms > 0 ? new Date(untilMs).toISOString() : null;
  try {
    new Pauses(folder).set(until);
  } catch (cause) {
    const fix = "Run this as the watcher's user, or give its folder with --state.";
    throw new VgpuError('FAILED', `cannot write in ${folder} (${(cause as NodeJS.ErrnoException).code}). ${fix}`, {
      cause,
    });
  }
  const deadline: number = Math.min(untilMs, Date.now() + LET_GO_MS);
  const letsGo = async (name: string): Promise<boolean> => {
    for (; ; await sleep(LET_GO_POLL_MS)) {
      const reply = await askWatcher(folder, name, {});
      if (!reply || !until || reply.status.overall?.reason === 'paused') return reply !== undefined;
      if (Date.now() < deadline) continue;
      const fix =
        deadline === untilMs ? 'Give a longer pause.' : 'NVML hangs, or the watcher is of an earlier release: stop it.';
      throw new VgpuError('FAILED', `a watcher in ${folder} has not let go of the cards. ${fix}`);
    }
  };
  const running: boolean[] = await Promise.all(watcherNames(folder).map(letsGo));
  return { until, watchers: running.filter(Boolean).length };
}
