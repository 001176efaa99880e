// What `status --all` and `top` say of the rest of the machine.
import type { Card } from '../../core/cards';
import { ago, formatSize, plural, safeText } from '../../core/text';
import type { MachineStatus, OtherGroup, Owner, QueuedJob, Reserve } from '../../monitor/machine';
import { MISSED_WITHOUT_FOLDER } from '../../quota/groups/machine-folder';
import { formatTable, paragraphs } from './layout';
import { cardLabel } from './limit';
import { bodyParagraphs, cardLines, folderLines, size } from './status';

type Cell = string | number;

const LONGEST_COMMAND = 200;
const LONGEST_NAME = 40;

const shortened = (text: string, most: number): string => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

const OWNER: string[] = ['USER', 'PID', 'COMMAND'];

function ownerCells({ user, pid, command, container }: Owner): Cell[] {
  const inside: string = container ? ` in ${shortened(container.name, LONGEST_NAME)}` : '';
  return [(user ?? '-') + inside, pid ?? '-', shortened(command ?? '-', LONGEST_COMMAND)];
}

const duration = (ms: number): string => ago(ms).replace(/ ago$/, '');

const priorityText = ({ priority, preemptible }: Reserve | QueuedJob): string =>
  (priority ?? '-') + (preemptible ? ', preemptible' : '');

function stateText({ state, startedMs, inside }: Reserve, nowMs: number): string {
  if (state !== 'running') return state === 'waiting' ? 'kept for a waiting job' : 'asked to leave';
  return `running${startedMs === null ? '' : ` ${duration(nowMs - startedMs)}`}${inside ? ', inside another' : ''}`;
}

function otherRows({ id, cards: shares, processes }: OtherGroup, cards: readonly Card[]): Cell[][] {
  const share = (uuid: string): string => {
    const percent: number | null = shares.find((card) => card.uuid === uuid)?.computeUsedPercent ?? null;
    return percent === null ? '-' : `${Math.round(percent)}%`;
  };
  return processes.flatMap((process) => {
    const uses = process.cards.map(({ uuid, usedBytes }) => [
      cardLabel(uuid, cards),
      share(uuid),
      formatSize(usedBytes),
    ]);
    return (uses.length > 0 ? uses : [['-', '-', formatSize(0)]]).map((use) => [
      id.slice(0, 8),
      ...use,
      ...ownerCells(process),
    ]);
  });
}

function wantedText({ size: each, cardCount, devices }: QueuedJob, cards: readonly Card[]): string {
  const isNarrowed: boolean = devices.length > 0 && cards.some(({ uuid }) => !devices.includes(uuid));
  const among: string = isNarrowed ? ` of ${devices.map((uuid) => cardLabel(uuid, cards)).join(',')}` : '';
  return `${each ? `${each} on ` : ''}${plural(cardCount, 'card')}${among}`;
}

/** Of those that have rows, the lines: a title, then a table. */
export function machineSections({ timeMs, cards, reserves, otherGroups, outside, queue }: MachineStatus): string[][] {
  const sections: { title: string; heading: string[]; rows: Cell[][] }[] = [
    {
      title: 'Reserves',
      heading: ['CARD', 'RESERVED', 'USED', 'PRIORITY', 'STATE', ...OWNER],
      rows: reserves.map((each) => [
        cardLabel(each.uuid, cards),
        formatSize(each.bytes),
        formatSize(each.usedBytes),
        priorityText(each),
        stateText(each, timeMs),
        ...ownerCells(each),
      ]),
    },
    {
      title: 'Other groups, whose names and limits this user may not read',
      heading: ['GROUP', 'CARD', "GROUP'S COMPUTE", 'USED', ...OWNER],
      rows: otherGroups.flatMap((group) => otherRows(group, cards)),
    },
    {
      title: 'Outside the shim, and so able to take reserved room',
      heading: ['CARD', 'USED', ...OWNER],
      rows: outside.map((each) => [
        cardLabel(each.uuid, cards),
        size(each.usedBytes),
        ...ownerCells({ ...each, pid: each.nvmlPid }),
      ]),
    },
    {
      title: `Queue: ${plural(queue.length, 'job')}`,
      heading: ['PLACE', 'WANTS', 'PRIORITY', 'WAITED', ...OWNER],
      rows: queue.map((job) => [
        job.place,
        wantedText(job, cards),
        priorityText(job),
        duration(timeMs - job.arrivalMs),
        ...ownerCells(job),
      ]),
    },
  ];
  return sections
    .filter(({ rows }) => rows.length > 0)
    .map(({ title, heading, rows }) => [title, ...formatTable([heading, ...rows], '  ').split('\n')]);
}

/** Where the caller itself can't use the folder, that says it all. */
export function apartLines({ apart, machineFolder }: MachineStatus): string[] {
  if (machineFolder.error) return folderLines(machineFolder);
  const fix: string = `Let its processes write in ${machineFolder.path}; mount that into a container, and name it in VGPU_MACHINE_DIR.`;
  const lines = apart.map((name) => `Group ${name} does not use the machine's folder: ${MISSED_WITHOUT_FOLDER}.`);
  return (lines.length > 0 ? [...lines, fix] : []).map(safeText);
}

function machineLines({ cards, lostCards }: MachineStatus): string[] {
  const rows = cards.map((card) => [
    card.index,
    card.name,
    ...[
      card.totalBytes,
      card.freeBytes,
      card.reservedBytes,
      card.reservedUsedBytes,
      card.outsideBytes,
      card.roomBytes,
    ].map(size),
    card.uuid,
  ]);
  const heading = ['CARD', 'NAME', 'TOTAL', 'REALLY FREE', 'RESERVED', 'USED OF IT', 'OUTSIDE', 'ROOM', 'UUID'];
  return cardLines(heading, rows, lostCards);
}

export function machineText(machine: MachineStatus): string {
  return paragraphs(machineLines(machine), ...bodyParagraphs(machine, machineSections(machine)), apartLines(machine));
}
