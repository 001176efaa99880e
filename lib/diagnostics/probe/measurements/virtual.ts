// cuMemCreate memory: how long it lives, and whose it is once exported.

import { MiB } from '../../../harness';
import {
  createPhysical,
  exportHandle,
  importHandle,
  map,
  type NvmlProcess,
  OUT,
  physicalProps,
  sendDescriptor,
} from '../../../harness/agent';
import { entryOf, isAbout, listedBytes, meter } from '../meters';
import type { Measurement } from '../processes';
import { takeReadLock } from './system';

const BYTES = 64 * MiB;

export const virtual: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const granularity = await cuda.must('cuMemGetAllocationGranularity', OUT, physicalProps(), 0);
  record.compare('granularityBytes', Number(granularity), 2 * MiB);
  const taken = await meter(cuda);
  const holds = async (when: string): Promise<boolean> => isAbout(record.reading(when, await taken()), 2 * BYTES);
  const create = (): Promise<bigint> => cuda.must('cuMemCreate', OUT, BYTES, physicalProps(), 0);

  const handles = [await create(), await create()];
  record.compare('takenAtCreation', await holds('createdBytes'), true);
  await cuda.must('cuMemUnmap', await map(cuda, BYTES, handles[0] as bigint), BYTES);
  record.compare('handleKeepsItAlive', await holds('unmappedBytes'), true);
  const start = await map(cuda, BYTES, ...handles);
  for (const handle of handles) await cuda.must('cuMemRelease', handle);
  record.compare('mappingKeepsItAlive', await holds('releasedBytes'), true);
  record.compare('unmapOfTwoMappingsStatus', await cuda.call('cuMemUnmap', start, 2 * BYTES), 0);
  record.compare('lastUnmapFrees', record.reading('goneBytes', await taken()) < BYTES / 2, true);

  const onHost = await meter(cuda);
  record.compare('onHostStatus', (await createPhysical(cuda, BYTES, { onHost: true })).status, 0);
  record.compare('onHostTakesFromCard', record.reading('onHostBytes', await onHost()) >= BYTES / 2, false);
};

export const sharing: Measurement = async (processes, record): Promise<void> => {
  const [maker, importer] = await Promise.all([processes.start(), processes.start()]);
  const exportBlock = async (): Promise<{ handle: bigint; descriptor: bigint }> => {
    const handle = await maker.cuda.must('cuMemCreate', OUT, BYTES, physicalProps({ exportable: true }), 0);
    return { handle, descriptor: await exportHandle(maker.cuda, handle) };
  };
  const take = async (descriptor: bigint): Promise<void> => {
    const received = await sendDescriptor(maker, descriptor, importer);
    await map(importer.cuda, BYTES, await importHandle(importer.cuda, received));
    await importer.call('close', received);
    await maker.call('close', descriptor);
  };

  const { handle, descriptor } = await exportBlock();
  const errno = record.reading('lockErrno', await takeReadLock(maker, descriptor));
  record.knob('descriptorLocks', errno === 0);
  const taken = await meter(importer.cuda);
  const monitor = await processes.monitor(maker.cuda);
  const list = async (when: string): Promise<NvmlProcess[]> => record.reading(when, await monitor.list());
  const exported = await list('exported');
  await take(descriptor);
  const imported = await list('imported');
  record.compare('importTakesMemory', record.reading('importBytes', await taken()) >= BYTES / 2, false);
  await maker.cuda.must('cuMemRelease', handle);
  const released = await list('released');
  record.compare('outlivesMakersHandle', record.reading('releaseBytes', await taken()) > -BYTES / 2, true);
  if (listedBytes(exported) === 0) return; // NVML gives no figures here

  record.compare('listedTwiceWhileShared', listedBytes(imported) - listedBytes(exported) >= BYTES / 2, false);
  const stillListed = listedBytes(released) - listedBytes(exported) > -BYTES / 2;
  record.knob('sharedOwner', stillListed ? 'importer' : 'nobody');
  if (record.knobs.nvmlPids !== 'own' && record.knobs.nvmlPids !== 'host') return;

  // Each process has an entry of its own. The importer's is the one that its own block makes grow.
  await importer.cuda.must('cuMemAlloc_v2', OUT, BYTES);
  const marked = await monitor.list();
  const importerPid = record.reading('importerPid', entryOf(importer.pid, released, marked)?.pid);
  const own = (entries: NvmlProcess[]): number =>
    listedBytes(entries.filter(({ pid }): boolean => pid === importerPid));
  record.compare('importerInheritsAtRelease', own(released) - own(exported) >= BYTES / 2, stillListed);
  await take((await exportBlock()).descriptor);
  await maker.kill();
  record.compare('importerInheritsAtDeath', own(await list('makerKilled')) - own(marked) >= BYTES / 2, stillListed);
};
