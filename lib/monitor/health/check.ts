import { nvmlLibrary } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { askWatcher, REPLY_DEADLINE_MS, watcherNames } from './control';
import { type HealthOptions, stateFolder } from './options';
import { failedVerdict, hungVerdict, Roster } from './roster';
import { Store } from './store';
import { SURVEY_DEADLINE_MS, survey } from './survey';
import type { HealthStatus } from './types';
import { XidRules } from './xids';

export interface CheckOptions extends HealthOptions {
  /** Whether a look at the cards is recorded, so that the next can tell that one has vanished. Default: true. */
  remember?: boolean;
  onWarning?: (message: string) => void;
  signal?: AbortSignal;
}

function silentWatcher(folder: string): VgpuError {
  const problem = `the watcher in ${folder} did not answer within ${REPLY_DEADLINE_MS / 1000} s`;
  return new VgpuError('FAILED', `${problem}. If its process is stopped, continue or end it.`);
}

function openRoster(options: CheckOptions): { store: Store; roster: Roster } {
  const store = new Store(stateFolder(options), (message) => options.onWarning?.(message));
  return { store, roster: new Roster(store.load(), new XidRules(options.env ?? process.env)) };
}

/** What a running watcher knows, or undefined if none runs. */
export async function watchedHealth(options: HealthOptions = {}): Promise<HealthStatus | undefined> {
  const folder = stateFolder(options);
  for (const name of watcherNames(folder)) {
    const reply = await askWatcher(folder, name, {});
    if (reply === 'silent') throw silentWatcher(folder);
    if (reply !== 'gone') return reply.status;
  }
  return undefined;
}

/** A running watcher's state. Without one: the faults on record, and what NVML says now. */
export async function checkHealth(options: CheckOptions = {}): Promise<HealthStatus> {
  const watched = await watchedHealth(options);
  if (watched) return watched;

  const disabled = new XidRules(options.env ?? process.env).nothingChecked;
  const { readings, failure, hungCall } = disabled
    ? { readings: [] }
    : await survey(nvmlLibrary(options), options.signal);
  const { store, roster } = openRoster(options);
  for (const warning of roster.rules.warnings) options.onWarning?.(warning);
  if (failure) roster.trouble = failedVerdict(failure);
  else if (hungCall) roster.trouble = hungVerdict(hungCall, SURVEY_DEADLINE_MS);
  else if (!disabled) {
    roster.trouble = null;
    roster.read(readings);
    if (options.remember ?? true) store.save(roster.saved);
  }
  return roster.status(null);
}

/**
 * Takes an operator's word that a card was reset, or taken out. `card` is an index, a UUID or `all`. Returns the UUIDs
 * of the cards that had something to clear.
 */
export async function clearFault(card: string, options: HealthOptions = {}): Promise<string[]> {
  if (!/^(all|\d+|GPU-[\da-f-]{36})$/i.test(card.trim())) {
    throw new VgpuError('USAGE', `${JSON.stringify(card)} names no card. Give an index, a whole UUID or "all".`);
  }
  const folder = stateFolder(options);
  const replies = await Promise.all(watcherNames(folder).map((name) => askWatcher(folder, name, { clear: card })));
  if (replies.includes('silent')) throw silentWatcher(folder);
  const cleared = replies.flatMap((reply) => (typeof reply === 'string' ? [] : reply.cleared));

  const { store, roster } = openRoster({
    ...options,
    onWarning: (message: string): never => {
      throw new VgpuError('FAILED', message);
    },
  });
  cleared.push(...roster.clear(card));
  store.save(roster.saved);
  return [...new Set(cleared)];
}
