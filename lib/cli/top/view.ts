import { formatSize, plural } from '../../core/text';
import type { CardHealth, Health } from '../../monitor/health';
import type { MachineCard, MachineStatus, OtherGroup } from '../../monitor/machine';
import type { GroupCard, GroupStatus } from '../../quota/groups';
import { depthsOf, withRefusalsOnce } from '../../quota/groups/tree';
import { describeVerdict, UNWATCHED_NOTICE } from '../render/health';
import { apartLines, machineSections } from '../render/machine';
import type { History } from './history';
import { details, type Row, Table } from './rows';
import type { TopSample } from './sample';
import { type Line, legend, paint, type Style } from './widgets';

export interface Viewport {
  columns: number;
  rows: number;
  colour: boolean;
  /** Lines of the body above the screen. `renderScreen` brings it within range. */
  scroll: number;
  details: boolean;
  simulate?: boolean;
}

const HEALTH_STYLES: Record<Health, Style> = { healthy: 'green', unhealthy: 'red', unknown: 'yellow' };

function cardLines(
  uuid: string | null,
  health: CardHealth | undefined,
  rows: Row[],
  others: OtherGroup[] = [],
): Line[] {
  const roots = rows.filter(({ depth }) => depth === 0);
  // The group for all users has the other users' use in it already.
  const hasOthers = roots.some(({ group }) => group.kind === 'all-users' && !group.container);
  const theirs = hasOthers ? [] : others.flatMap(({ cards }) => cards.filter((card) => card.uuid === uuid));
  const held = [...roots.map(({ card }) => card), ...theirs].reduce((bytes, card) => bytes + card.usedBytes, 0);
  const size = rows.find(({ card }) => card.cardBytes)?.card.cardBytes;
  const use =
    rows.length || held ? `groups hold ${formatSize(held)}${size ? ` of ${formatSize(size)}` : ''}` : 'no groups';
  if (!health) return [[[`${uuid}`, 'bold'], `  ${use}`]];
  const style = HEALTH_STYLES[health.health];
  const state: Line = [[`GPU ${health.index ?? '-'}`, 'bold'], '  ', [health.health, style]];
  const lines: Line[] = [[...state, `  ${health.name}  ${use}  `, [uuid?.slice(0, 12) ?? '', 'dim']]];
  if (health.reason !== 'ok') lines.push([[`  ${health.reason}: ${health.detail}`, style]]);
  const events = [
    ...health.xids.map(({ xid, count }) => `Xid ${xid} ×${count}`),
    ...Object.entries(health.eccErrors).flatMap(([type, count]) => (count ? [`${type} ECC ×${count}`] : [])),
  ];
  if (events.length) lines.push([[`  events: ${events.join(', ')}`, 'yellow']]);
  return lines;
}

function memoryLines({ freeBytes, reservedBytes, reservedUsedBytes, outsideBytes, roomBytes }: MachineCard): Line[] {
  if (freeBytes === null || roomBytes === null) return [];
  const parts: string[] = [
    ...(reservedBytes ? [`reserved ${formatSize(reservedBytes)}, of which ${formatSize(reservedUsedBytes)} used`] : []),
    ...(outsideBytes ? [`outside ${formatSize(outsideBytes)}`] : []),
    `free ${formatSize(freeBytes)}`,
    `room ${formatSize(roomBytes)}`,
  ];
  return [[`  ${parts.join('  ')}`]];
}

const isWhole = (sample: TopSample): sample is TopSample & MachineStatus => sample.queue !== undefined;

function machineLines(sample: TopSample): Line[][] {
  if (!isWhole(sample)) return [];
  const tables = machineSections(sample).map(([title = '', heading = '', ...rows]): Line[] => {
    return [[[title, 'bold']], [[heading, 'dim']], ...rows.map((row): Line => [row])];
  });
  return [...tables, apartLines(sample).map((line): Line => [[line, 'yellow']])];
}

function notices(sample: TopSample, simulate = false): Line[] {
  const { health, healthError, groups, unreadable, otherGroups, reserves } = sample;
  const lines: Line[] = [];
  if (healthError) lines.push([[`Health is unknown: ${healthError}`, 'red']]);
  if (health?.overall && !health.cards.length) {
    lines.push([[describeVerdict(health.overall), HEALTH_STYLES[health.overall.health]]]);
  }
  if (health && !health.watchedSince) lines.push([[UNWATCHED_NOTICE, 'dim']]);
  if (!groups.length && !unreadable.length && !otherGroups?.length && !reserves?.length)
    lines.push([`No groups yet. Start one: vgpu-ctl run${simulate ? ' --simulate' : ''} --memory 8GiB -- COMMAND`]);
  return lines;
}

/** A group is listed on every card that it can see only until it has used one. */
function cardsInUse({ cards }: GroupStatus): GroupCard[] {
  const used = cards.filter((card) => card.usedBytes || card.peakBytes || card.refusals);
  return used.length ? used : cards;
}

function body(sample: TopSample, view: Omit<Viewport, 'rows' | 'scroll'>, history?: History): Line[] {
  const cards = sample.health?.cards ?? [];
  const byCard = new Map<string | null, Row[]>(cards.map(({ uuid }) => [uuid, []]));
  // Busy groups come first, and otherwise keep their order, so that rows don't jump about.
  const depths = depthsOf(sample.groups);
  const trees: GroupStatus[][] = [];
  for (const group of withRefusalsOnce(sample.groups))
    depths.get(group.name) ? trees.at(-1)?.push(group) : trees.push([group]);
  const isIdle = ([root]: GroupStatus[]): number => Number(!root?.processes.length);
  for (const group of trees.toSorted((a, b) => isIdle(a) - isIdle(b)).flat()) {
    for (const card of cardsInUse(group)) {
      const rows = byCard.get(card.uuid) ?? [];
      rows.push({ group, card, history: history?.of(group, card.uuid) ?? [], depth: depths.get(group.name) ?? 0 });
      byCard.set(card.uuid, rows);
    }
  }
  const table = new Table([...byCard.values()].flat(), view.columns, view.colour, history !== undefined);
  const rowLines = (row: Row): Line[] => [
    table.row(row),
    ...(view.details ? details(row, sample.timeMs, history ? 5 : Infinity) : []),
  ];
  const sections = [...byCard].map(([uuid, rows]): Line[] => {
    const health = cards.find((card) => card.uuid === uuid);
    const memory = sample.cards?.filter((card) => card.uuid === uuid).flatMap(memoryLines) ?? [];
    return [
      ...cardLines(uuid, health, rows, sample.otherGroups),
      ...memory,
      ...(rows.length ? [table.heading()] : []),
      ...rows.flatMap(rowLines),
    ];
  });
  const unused = sample.groups
    .filter((group) => !group.cards.length && group.kind !== 'user')
    .map(({ name }): Line => [[`${name}: no card used yet`, 'dim']]);
  const unreadable = sample.unreadable.map(({ name, error }): Line => [[`${name}: unreadable: ${error}`, 'red']]);
  return [notices(sample, view.simulate), ...sections, [...unreadable, ...unused], ...machineLines(sample)]
    .filter((section) => section.length)
    .flatMap((section, i) => (i ? [[], ...section] : section));
}

/** Exactly `view.rows` lines, none wider than `view.columns`. */
export function renderScreen(sample: TopSample, history: History, view: Viewport): string[] {
  const lines = body(sample, view, history);
  const hasFooter = view.rows >= 8;
  const room = Math.max(0, view.rows - (hasFooter ? 3 : 1));
  view.scroll = Math.max(0, Math.min(view.scroll, lines.length - room));
  const shown = Array.from({ length: room }, (_, i) => lines[view.scroll + i] ?? []);

  const unhealthy = sample.health?.cards.filter((card) => card.health === 'unhealthy').length;
  const title: Line = [
    [view.simulate ? ' SIMULATED ' : '', 'inverse'],
    [view.simulate ? ' vgpu-ctl top' : 'vgpu-ctl top', 'bold'],
    `  ${new Date(sample.timeMs).toTimeString().slice(0, 8)}  ${plural(sample.groups.length + (sample.otherGroups?.length ?? 0), 'group')}`,
    sample.queue?.length ? `  ${sample.queue.length} waiting` : '',
    [unhealthy ? `  ${plural(unhealthy, 'card')} unhealthy` : '', 'red'],
  ];
  const place = lines.length > room ? `  ↑↓ scroll (${view.scroll + 1}-${view.scroll + room} of ${lines.length})` : '';
  const keys: Line = [[`q quit  d ${view.details ? 'hide' : 'show'} processes${place}`, 'dim']];
  const screen = [title, ...shown, ...(hasFooter ? [legend(view.colour), keys] : [])];
  return screen.map((line) => paint(line, view.columns, view.colour));
}

/** Plain text, with nothing cut off. */
export function renderOnce(sample: TopSample, simulate = false): string {
  const lines = body(sample, { columns: Infinity, colour: false, details: true, simulate });
  if (sample.groups.length) lines.push([], legend(false));
  return lines.map((line) => paint(line, Infinity, false)).join('\n');
}
