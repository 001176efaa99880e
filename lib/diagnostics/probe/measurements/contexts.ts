// What a context costs, whose figure shows it, and what its end frees.

import { MiB } from '../../../harness';
import {
  type Agent,
  CU,
  type Cuda,
  createPhysical,
  createPool,
  keepInPool,
  type NvmlProcess,
  OUT,
} from '../../../harness/agent';
import type { ProfileKnobs } from '../../../harness/simulator';
import { entryOf, listedBytes, meter, mustTime } from '../meters';
import type { Measurement, Monitor } from '../processes';
import { byteArray } from './arrays';

interface FirstContext {
  initUs: number;
  contextUs: number;
  /** How much the list's figures grew. */
  listedBytes: number;
  /** Whether NVML lists it under the PID that it knows itself by. */
  ownPid: boolean;
  entry: NvmlProcess | undefined;
}

async function makeContext({ pid, cuda }: Agent, monitor: Monitor | undefined): Promise<FirstContext> {
  const list = async (): Promise<NvmlProcess[]> => (await monitor?.list().catch((): undefined => undefined)) ?? [];
  const before = await list();
  const initUs = await mustTime(cuda, 'cuInit', 0);
  const context = Buffer.alloc(8);
  const contextUs = await mustTime(cuda, 'cuDevicePrimaryCtxRetain', context, 0);
  await cuda.must('cuCtxSetCurrent', context.readBigUInt64LE());
  // A block makes its entry stand out, whatever a context costs.
  const marker = await cuda.must('cuMemAlloc_v2', OUT, 64 * MiB);
  const entry = entryOf(pid, before, await list());
  await cuda.free(marker);
  const after = await list();
  const own = (entries: NvmlProcess[]): number =>
    listedBytes(entries.filter((other): boolean => other.pid === entry?.pid).slice(0, 1));
  return { initUs, contextUs, listedBytes: own(after) - own(before), ownPid: entry?.pid === pid, entry };
}

function pidMode(
  first: FirstContext,
  second: FirstContext,
  hasFigures: boolean,
): NonNullable<ProfileKnobs['nvmlPids']> {
  if (!first.entry) return 'none';
  if (first.ownPid && second.ownPid) return hasFigures && first.entry.bytes === 0 ? 'zero' : 'own';
  return second.entry && second.entry.pid !== first.entry.pid ? 'host' : 'sandbox';
}

export const contexts: Measurement = async (processes, record): Promise<void> => {
  const finder = processes.spawn();
  await finder.cuda.must('cuInit', 0);
  const uuid = await finder.cuda.uuid();
  const mps = await finder.cuda.attempt('cuDeviceGetAttribute', OUT, CU.CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 0);
  await finder.stop(); // cuInit alone may take memory

  const monitor = await processes.monitorOf(uuid).catch((): undefined => undefined);
  const showsCard = record.knobs.nvmlMemory && !record.knobs.nvmlTotalBytes;
  const used = async (): Promise<number> => (showsCard && monitor ? (await monitor.memory()).used : Number.NaN);
  const others = record.reading('otherProcesses', (await monitor?.list().catch((): undefined => undefined))?.length);
  const idleBytes = record.reading('idleUsedBytes', await used());

  const [one, two] = [processes.spawn(), processes.spawn()];
  const first = record.reading('first', await makeContext(one, monitor));
  const firstBytes = record.reading('firstCardBytes', (await used()) - idleBytes);
  const taken = await meter(one.cuda);
  const second = record.reading('second', await makeContext(two, monitor));
  const secondBytes = record.reading('secondCardBytes', await taken());

  record.knob('contextMs', Math.floor(Math.min(first.contextUs, second.contextUs) / 1000));
  const mode = mps.value ? 'mps' : pidMode(first, second, record.knobs.nvmlMemory !== false);
  if (mps.value || others !== undefined) record.knob('nvmlPids', mode);
  if (mode === 'sandbox' && first.entry) record.knob('sandboxPid', first.entry.pid);
  // Where NVML gives no figure, all that a second process takes is put down to its context.
  const contextBytes = second.entry?.bytes ? second.listedBytes : secondBytes;
  record.knob('contextBytes', contextBytes);
  if (second.entry?.bytes) {
    record.knob('processExtraBytes', secondBytes - contextBytes);
    record.compare('contextsCostAlike', first.listedBytes === second.listedBytes, true);
  }
  // Another process would have paid this already.
  if (showsCard && others === 0) record.knob('cardExtraBytes', firstBytes - secondBytes);

  if (monitor && first.entry) {
    const listed = (list: NvmlProcess[]): boolean => list.some(({ pid }): boolean => pid === first.entry?.pid);
    record.compare('computeProcessInGraphicsList', listed(await monitor.list('Graphics')), false);
  }
  const more = await meter(one.cuda);
  record.reading('furtherContextUs', await mustTime(one.cuda, 'cuCtxCreate_v2', Buffer.alloc(8), 0, 0));
  record.observe('furtherContextBytes', await more());
};

/** Each kind's size is a bit of its own in what is left, so one reading says which kinds outlived their context. */
const UNIT_BYTES = 64 * MiB;
const KINDS = ['linear', 'array', 'virtual'] as const;

async function fill(cuda: Cuda, pool: bigint): Promise<void> {
  await cuda.must('cuMemAllocFromPoolAsync', OUT, UNIT_BYTES, pool, null);
  await cuda.must('cuCtxSynchronize');
  await cuda.must('cuMemAlloc_v2', OUT, UNIT_BYTES);
  await cuda.must('cuArray3DCreate_v2', OUT, byteArray(8192, (2 * UNIT_BYTES) / 8192));
  await createPhysical(cuda, 4 * UNIT_BYTES);
}

export const contextEnd: Measurement = async (processes, record): Promise<void> => {
  for (const end of ['destroy', 'reset'] as const) {
    const agent = processes.spawn();
    const { cuda } = agent;
    await cuda.must('cuInit', 0);
    const primary = (): Promise<bigint> => cuda.must('cuDevicePrimaryCtxRetain', OUT, 0);
    const created = (): Promise<bigint> => cuda.must('cuCtxCreate_v2', OUT, 0, 0);
    const lasting = await (end === 'destroy' ? primary() : created());
    await cuda.must('cuCtxSetCurrent', lasting);
    const pool = await createPool(cuda);
    await keepInPool(cuda, pool);
    const taken = await meter(cuda);

    const ending = await (end === 'destroy' ? created() : primary());
    await cuda.must('cuCtxSetCurrent', ending);
    await fill(cuda, pool);
    record.reading(`${end}.beforeBytes`, await taken());
    await (end === 'destroy' ? cuda.must('cuCtxDestroy_v2', ending) : cuda.must('cuDevicePrimaryCtxReset_v2', 0));
    await cuda.must('cuCtxSetCurrent', lasting);
    const leftBytes = record.reading(`${end}.afterBytes`, await taken());
    const inPool = await cuda.attempt('cuMemPoolGetAttribute', pool, CU.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, OUT);
    const poolBytes = record.reading(`${end}.poolBytes`, Number(inPool.value));
    record.compare(`${end}.poolSurvives`, poolBytes >= UNIT_BYTES && leftBytes >= poolBytes, true);
    const units = Math.max(0, Math.round((leftBytes - poolBytes) / UNIT_BYTES));
    for (const [bit, kind] of KINDS.entries())
      record.compare(`${end}.${kind}Survives`, ((units >> bit) & 1) === 1, kind === 'virtual');
    await agent.kill();
  }
};
