import { formatSize } from '../../../core/text';
import { CONTEXT_BYTES, GiB, KiB, MiB, managedRoom, newGroup, type WorkloadArguments } from '../../../harness';
import type { Limits } from '../../../harness/peers';
import type { Measurement } from '../statistics';
import { type Row, runJob, type Site, type Timing, timeOf } from './row';

interface Extras extends Partial<Row> {
  limits?: Limits;
  clock?: 'cpuNs' | 'wallNs';
}

const SMALL: number = 4 * KiB;
const LARGE: number = 4 * MiB;

function call(id: string, title: string, job: string, options: WorkloadArguments = {}, extras: Extras = {}): Row {
  const { limits, clock, ...rest } = extras;
  return {
    id,
    title,
    section: 'calls',
    unit: 'ns',
    added: true,
    resolution: 0.5,
    measure: async (turn): Promise<Measurement> =>
      timeOf(turn, await runJob<Timing>(turn, job, options, limits), clock),
    ...rest,
  };
}

function allocation(id: string, how: string, options: WorkloadArguments, extras?: Extras): Row {
  return call(id, `allocate and free, ${how}`, 'allocate', options, extras);
}

/** The same, with the block's size in its title. */
function sized(id: string, bytes: number, how: string, options: WorkloadArguments, extras: Extras): Row {
  return call(
    id,
    `allocate and free ${formatSize(bytes)}${how && `, ${how}`}`,
    'allocate',
    { bytes, ...options },
    extras,
  );
}

const times = (timesLess: number): Extras => ({ target: { timesLess } });

const flatWith = (id: string): Extras => ({ target: { flatWith: id, factor: 1.5 } });
const NESTED: Extras = { limits: { nesting: 'three limits' } };

/** A GPU gets as many as its memory has room for. */
function processCount({ simulated, card }: Site, wanted: number): number {
  return simulated ? wanted : Math.max(2, Math.min(wanted, Math.floor((card.freeBytes * 0.7) / CONTEXT_BYTES)));
}

function beside(live: number, extras: Extras): Row {
  return sized(`live-${live}`, SMALL, `${live.toLocaleString('en-US')} live`, { live }, extras);
}

/** Measures the row while another job has a reserve on the card, so that the room comes by leases. */
function besideReserve(row: Row): Row {
  const measure: Row['measure'] = async (turn): Promise<Measurement> => {
    const { sandbox, library } = turn;
    const group = await newGroup(sandbox, library, { memoryBytes: CONTEXT_BYTES + 256 * MiB, nesting: 'reserve' });
    const holder = sandbox.agent({ env: { ...sandbox.env, ...group?.variables, VGPU_HOME: sandbox.env.VGPU_HOME } });
    try {
      await holder.cuda.start();
      return await row.measure(turn);
    } finally {
      await holder.stop();
    }
  };
  return { ...row, measure };
}

/** A launch on the first of two cards, while the second has a compute limit. */
function besideCap(id: string, how: string, options: WorkloadArguments): Row {
  return call(id, `kernel launch, compute limit on another card ${how}`, 'launch', options, {
    limits: { computePercent: 50, computeCard: 1 },
    machine: { cards: Array(2).fill({ bytes: 24 * GiB }) },
    obstacle: ({ simulated }) => (simulated ? undefined : 'it needs a second card'),
    target: { atMost: 2 },
    subjects: 'plain and ours',
  });
}

function mainRows(site: Site): Row[] {
  const processes = processCount(site, 64);
  // There are more threads than cores, so the wall clock would measure the queue for a core.
  const crowded: Extras = { ...times(5), clock: 'cpuNs', machine: { contextBytes: 64 * MiB } };
  const flat: Extras = flatWith('live-1');
  const oursAs = (id: string): Extras => ({ ...flatWith(id), subjects: 'plain and ours' });
  return [
    sized('allocate-small', SMALL, '', {}, times(10)),
    sized('allocate-large', LARGE, '', {}, times(10)),
    sized('allocate-run', LARGE, 'under run --memory', {}, { ...times(10), limits: { nesting: 'run' } }),
    sized(
      'allocate-reserve',
      LARGE,
      'inside a reserve',
      {},
      { ...oursAs('allocate-run'), limits: { nesting: 'reserve' } },
    ),
    besideReserve(sized('allocate-lease', LARGE, 'beside a reserve', {}, oursAs('allocate-large'))),
    sized('allocate-nested', LARGE, 'three nested limits', {}, { ...times(5), ...NESTED }),
    sized('pool-small', SMALL, 'warm pool', { allocator: 'pool' }, times(10)),
    sized('pool-large', LARGE, 'warm pool', { allocator: 'pool' }, times(10)),
    sized(
      'processes',
      LARGE,
      `${processes} processes`,
      { processes, budgetUs: 2000 },
      { ...crowded, rounds: 5, slow: 3 },
    ),
    sized('threads', LARGE, '8 threads', { threads: 8 }, crowded),
    beside(1, times(10)),
    beside(100, flat),
    beside(10_000, times(100)),
    sized('live-10000-large', LARGE, '10,000 live', { live: 10_000 }, times(100)),
    beside(100_000, { ...flat, rounds: 3 }),
    call('memory-info', 'cuMemGetInfo', 'memory-info', {}, times(20)),
    call('proc-address', 'cuGetProcAddress', 'proc-address', {}, times(20)),
    call('launch', 'kernel launch, no compute limit', 'launch', {}, times(2)),
    call(
      'launch-paced',
      'kernel launch, compute budget left',
      'launch',
      {},
      { limits: { computePercent: 90 }, target: { atMost: 100 }, subjects: 'plain and ours' },
    ),
    besideCap('launch-other-unused', 'that is not used', {}),
    besideCap('launch-other-used', 'in use, default stream', { cards: 2, defaultStream: 1 }),
    besideCap('launch-other-used-stream', 'in use, own stream', { cards: 2 }),
  ];
}

const ALLOCATORS: [allocator: string, title: string][] = [
  ['pitched', 'pitched'],
  ['own-pool', 'own warm pool'],
  ['trimmed-pool', 'pool, then synchronise and trim'],
  ['kept', 'in a new pool, then destroy it'],
  ['virtual', 'cuMemCreate'],
  ['mapped', 'cuMemCreate, mapped'],
  ['array', 'array'],
  ['mipmap', 'mipmap'],
  ['graph', 'captured graph, then trim'],
];

function wideRows(site: Site): Row[] {
  const crowd = processCount(site, 1024);
  const packed: Extras = { machine: { contextBytes: 4 * MiB }, rounds: 1, slow: 5 };
  const idle = crowd - 1;
  const many = crowd.toLocaleString('en-US');
  const refused = { bytes: 64 * MiB };
  // With no shim it is the card that is full.
  const full: Extras = {
    clock: 'wallNs',
    obstacle: ({ simulated }) => (simulated ? undefined : 'it would fill the card'),
  };
  return [
    allocation(
      'managed',
      'managed',
      { allocator: 'managed', bytes: LARGE },
      { obstacle: ({ card }) => (managedRoom(card.freeBytes) < LARGE ? 'the card is too full' : undefined) },
    ),
    ...ALLOCATORS.map(([allocator, title]) =>
      allocation(allocator, title, { allocator, bytes: allocator === 'pitched' ? 64 * KiB : LARGE }),
    ),
    sized('threads-small', SMALL, '8 threads', { threads: 8 }, { clock: 'cpuNs' }),
    allocation('threads-pool', 'warm pool, 8 threads', { allocator: 'pool', threads: 8 }, { clock: 'cpuNs' }),
    beside(1_000_000, {
      rounds: 1,
      slow: 5,
      obstacle: ({ card }): string | undefined => (card.freeBytes < 6 * GiB ? 'the card is too small' : undefined),
    }),
    call('replace', 'replace a random one of 100,000 blocks', 'replace', { live: 100_000 }, { rounds: 3 }),
    call(
      'cards',
      site.simulated ? 'allocate and free, 16 cards in turn' : 'allocate and free, each card in turn',
      'cards',
      { bytes: LARGE },
      { machine: { cards: Array(16).fill({ bytes: 24 * GiB }) } },
    ),
    allocation('crowd', `group of ${many}`, { bytes: LARGE, idle }, { ...packed, ...flatWith('allocate-large') }),
    allocation(
      'crowd-nested',
      `three nested limits, group of ${many}`,
      { bytes: LARGE, idle },
      { ...packed, ...NESTED, ...flatWith('allocate-nested') },
    ),
    call('crowd-memory-info', `cuMemGetInfo, group of ${many}`, 'memory-info', { idle }, packed),
    call('refused', 'refusal at the limit', 'refuse', refused, full),
    call('refused-threads', 'refusal at the limit, 8 threads', 'refuse', { ...refused, threads: 8 }, full),
    call(
      'refused-crowd',
      `refusal at the limit, group of ${many}`,
      'refuse',
      { ...refused, idle },
      { ...full, ...packed },
    ),
    call('total-memory', 'cuDeviceTotalMem', 'total-memory'),
    call('nvml-memory-info', 'nvmlDeviceGetMemoryInfo', 'nvml-memory-info'),
    call('driver-symbol', "dlsym of a driver's name", 'driver-symbol'),
    call('other-symbol', 'dlsym of another name', 'other-symbol'),
    call('launch-per-thread', 'cuLaunchKernel_ptsz', 'launch', { perThread: 1 }),
    call('launch-extended', 'cuLaunchKernelEx', 'launch', { call: 'extended' }),
    call('launch-cooperative', 'cuLaunchCooperativeKernel', 'launch', { call: 'cooperative' }),
    call('launch-graph', 'cuGraphLaunch', 'launch', { call: 'graph' }),
    call('synchronize', 'cuStreamSynchronize', 'synchronize'),
    call('retain-context', 'retain and release a live context', 'retain-context'),
    call('create-context', 'create and destroy a context', 'create-context'),
  ].map((row) => ({ rounds: 5, ...row, wide: true }));
}

export function callRows(site: Site): Row[] {
  return [...mainRows(site), ...wideRows(site)];
}
