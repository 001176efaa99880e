import { plural, safeText } from '../../core/text';
import type { CardName, HealthChange, HealthPause, HealthStatus, Verdict } from '../../monitor/health/types';
import { formatTable } from './layout';

export const UNWATCHED_NOTICE = 'No watcher is running, so past events are unknown.';

export function describeVerdict({ health, reason, detail }: Verdict): string {
  return `${health}${reason === 'ok' ? '' : ` (${reason})`}${detail && `: ${detail}`}`;
}

function describeCards(cards: CardName[]): string {
  const [only, another] = cards;
  if (!only) return '';
  if (another) return `GPUs ${cards.map(({ index, uuid }) => index ?? uuid).join(', ')} `;
  return only.index === null ? `${only.uuid} ` : `GPU ${only.index} ${only.uuid ? `(${only.uuid}) ` : ''}`;
}

export function renderChange(change: HealthChange, { json, simulate }: { json?: boolean; simulate?: boolean }): string {
  if (json) return JSON.stringify({ simulated: simulate === true, ...change });
  const what = change.type === 'state' ? describeVerdict(change) : change.detail;
  return safeText(`${change.time} ${simulate ? '[simulated] ' : ''}${describeCards(change.cards)}${what}`);
}

export function renderHealth({ cards, overall, watchedSince }: HealthStatus): string {
  const rows = cards.map((card) => [
    card.index ?? '-',
    card.uuid ?? '-',
    card.name || '-',
    card.xids.map(({ xid, count }) => (count > 1 ? `${xid}x${count}` : xid)).join(',') || '-',
    describeVerdict(card),
  ]);
  const lines = rows.length ? [formatTable([['GPU', 'UUID', 'NAME', 'XIDS', 'HEALTH'], ...rows])] : [];
  if (overall && !cards.some((card) => card.reason === overall.reason)) lines.push(safeText(describeVerdict(overall)));
  lines.push(watchedSince ? `Watched since ${watchedSince}.` : UNWATCHED_NOTICE);
  return lines.join('\n');
}

export function renderPause({ until, watchers }: HealthPause): string {
  const none = 'No watcher runs with this state folder; give that of another with --state.';
  if (until === null) return `The pause is over.${watchers > 0 ? '' : ` ${none}`}`;
  return `Paused until ${until}. ${watchers > 0 ? `${plural(watchers, 'watcher has', 'watchers have')} let go of the cards.` : none}`;
}
