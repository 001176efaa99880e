import { lstatSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { remembered } from '../../../core/lazy';
import { readProcessFile, statOf } from '../../../core/processes';
import { GiB, KiB } from '../../../harness';
import { filesIn } from '../../../quota/groups/files';
import { CONTEXT_BYTES, type Job, nowMs, Queue } from '../queues';
import { type Measurement, median } from '../statistics';
import { formatValue } from '../units';
import type { Row, Turn } from './row';

const BACKLOG = { jobs: 40, leastWaiting: 8, longestMs: 7000 };
const HANDOVERS = { jobs: 12, fraction: 0.6, ms: 150 };
const SWEEP = { jobs: 12, fraction: 0.15, ms: 2200 };
/** It is watched for whole cycles of the leader, whose full pass is much of the cost. */
const CROWD = { jobs: 500, settleMs: 1000, cycles: 2 };
const NS_PER_TICK = 1e7;

const shared = {
  section: 'queue',
  subjects: 'queues',
  added: false,
  rounds: 1,
  sleeps: true,
  slow: 3,
  obstacle: ({ card }): string | undefined =>
    card.totalBytes / 10 <= CONTEXT_BYTES ? 'the card is too small' : undefined,
} satisfies Partial<Row>;

const repeat = (count: number, fraction: number, ms: number): [number, number][] =>
  Array.from({ length: count }, () => [fraction, ms]);

/** Spread evenly between zero and one, in an order with no runs, and the same every time. */
const scattered = (position: number, step: number): number => (position * step) % 1;

async function unreserved(queue: Queue): Promise<Measurement> {
  const backlog = Array.from({ length: BACKLOG.jobs }, (_, position): [number, number] => [
    1 / 10 + (1 / 3 - 1 / 10) * scattered(position, (Math.sqrt(5) - 1) / 2),
    800 + 800 * scattered(position, Math.SQRT2),
  ]);
  const first: Job = await queue.backlog(backlog);
  await first.workload.finish();
  const fromMs: number = first.endMs ?? nowMs();
  const waiting = (): number => queue.jobs.filter(({ startMs }) => startMs === undefined).length;
  await queue.until(() => waiting() <= BACKLOG.leastWaiting || nowMs() - fromMs >= BACKLOG.longestMs);
  const toMs: number = nowMs();
  const held = ({ fraction, startMs = toMs, endMs = toMs }: Job): number =>
    (fraction * Math.max(0, endMs - Math.max(startMs, fromMs))) / (toMs - fromMs);
  const percent: number = 100 * queue.jobs.reduce((sum, job) => sum + held(job), 0);
  return { value: 100 - percent, note: `${formatValue(percent, 'percent')} reserved` };
}

async function handover(queue: Queue): Promise<Measurement> {
  const first: Job = await queue.backlog(repeat(HANDOVERS.jobs, HANDOVERS.fraction, HANDOVERS.ms));
  await sleep(CROWD.settleMs / 2);
  await first.workload.finish();
  await queue.until(() => queue.jobs.every(({ endMs }) => endMs !== undefined));
  const inOrder: Job[] = queue.jobs.toSorted((a, b) => (a.startMs ?? 0) - (b.startMs ?? 0));
  const gapsNs = inOrder.slice(1).map(({ startMs = 0 }, position) => 1e6 * (startMs - (inOrder[position]?.endMs ?? 0)));
  return { value: median(gapsNs), note: `at worst ${formatValue(Math.max(...gapsNs), 'ns')}` };
}

async function sweep(queue: Queue): Promise<Measurement> {
  const startMs: number = nowMs();
  for (const job of repeat(SWEEP.jobs, SWEEP.fraction, SWEEP.ms)) queue.submit(...job);
  await Promise.all(queue.jobs.map(({ workload }) => workload.finish()));
  return { value: 1e6 * (nowMs() - startMs) };
}

function proportionalBytes(pid: number): number {
  return KiB * Number(/^Pss: +(\d+)/m.exec(readProcessFile(pid, 'smaps_rollup', 4096))?.[1] ?? 0);
}

/** Of its threads, and of the children that it has waited for. */
function processorNs(pid: number): number {
  const [user = 0, system = 0] = statOf(pid).slice(13, 15).map(Number);
  const threads: number[] = filesIn(`/proc/${pid}/task`).map(
    (thread) => Number.parseInt(readProcessFile(pid, `task/${thread}/schedstat`, 256), 10) || 0,
  );
  return threads.reduce((sum, ns) => sum + ns, NS_PER_TICK * (user + system));
}

function bytesIn(folder: string): number {
  const files: string[] = readdirSync(folder, { recursive: true, encoding: 'utf8' });
  const blocks = (file: string): number => lstatSync(join(folder, file), { throwIfNoEntry: false })?.blocks ?? 0;
  // Root's ledgers have a second link.
  return 512 * files.filter((file) => !file.includes('.links/')).reduce((sum, file) => sum + blocks(file), 0);
}

interface Crowd {
  bytes: number;
  percent: number;
  /** Of ledgers and notices. In /dev/shm they are host memory too, which no process's figure has. */
  fileBytes: number;
}

async function crowd(queue: Queue, folder: string): Promise<Crowd> {
  // Only here, so that the API does not load the leader.
  const { PASS_MS } = await import('../../../scheduling/leader/leader');
  const idleFileBytes: number = bytesIn(folder);
  await queue.backlog(repeat(CROWD.jobs, SWEEP.fraction, SWEEP.ms));
  await sleep(CROWD.settleMs);
  const waiters = (): number[] => queue.processes().filter((pid) => readProcessFile(pid, 'comm', 64) !== 'bench\n');
  const before = new Map<number, number>(waiters().map((pid) => [pid, processorNs(pid)]));
  const fromMs: number = nowMs();
  await sleep(CROWD.cycles * PASS_MS);
  const spanNs: number = 1e6 * (nowMs() - fromMs);
  const pids: number[] = waiters();
  const spentNs: number = pids.reduce((sum, pid) => sum + processorNs(pid) - (before.get(pid) ?? 0), 0);
  const bytes: number = pids.reduce((sum, pid) => sum + proportionalBytes(pid), 0);
  await queue.until(() => true);
  return { bytes, percent: (100 * spentNs) / spanNs, fileBytes: bytesIn(folder) - idleFileBytes };
}

export function queueRows(): Row[] {
  // Two rows are of one crowd, since it takes long to gather.
  const crowds = new Map<string | undefined, Promise<Crowd>>();
  const ofCrowd = async (turn: Turn, figure: 'bytes' | 'percent'): Promise<Measurement> => {
    const gather = (): Promise<Crowd> => Queue.use(turn, (queue) => crowd(queue, turn.sandbox.folder));
    const { [figure]: value, fileBytes } = await remembered(crowds, turn.spooler, gather);
    return { value, note: figure === 'bytes' ? `and ${formatValue(fileBytes, 'bytes')} of files` : undefined };
  };
  const waiting = { ...shared, wide: true, sleeps: false, slow: 10 };
  return [
    {
      ...shared,
      id: 'queue-packing',
      title: 'memory left unreserved, with a backlog of jobs of a tenth to a third of the card',
      unit: 'percent',
      resolution: 2,
      target: { atMost: 10 },
      measure: (turn) => Queue.use(turn, unreserved),
    },
    {
      ...shared,
      id: 'queue-handover',
      title: "from a job's end to the start of the next",
      unit: 'ns',
      resolution: 10e6,
      target: { atMost: 100e6 },
      measure: (turn) => Queue.use(turn, handover),
    },
    {
      ...shared,
      id: 'queue-sweep',
      title: `a sweep of ${SWEEP.jobs} jobs of ${SWEEP.ms / 1000} s, each with 15% of the memory`,
      unit: 'ns',
      resolution: 100e6,
      target: { timesSooner: 5 },
      measure: (turn) => Queue.use(turn, sweep),
    },
    {
      ...waiting,
      id: 'queue-memory',
      title: `host memory (PSS) of ${CROWD.jobs} waiting jobs`,
      unit: 'bytes',
      resolution: 8192 * KiB,
      target: { atMost: GiB },
      measure: (turn) => ofCrowd(turn, 'bytes'),
    },
    {
      ...waiting,
      id: 'queue-idle',
      title: `part of a core that ${CROWD.jobs} waiting jobs take`,
      unit: 'percent',
      resolution: 0.1,
      target: { atMost: 1 },
      measure: (turn) => ofCrowd(turn, 'percent'),
    },
  ];
}
