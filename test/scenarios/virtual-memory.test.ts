// cuMemCreate memory is charged once, for as long as any handle, mapping or descriptor keeps it, in any process.
import { rmSync } from 'node:fs';
import { describe, expect, type TestContext, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import {
  arrayShape,
  CU,
  createPhysical,
  eventually,
  expectRoom,
  expectTrueUse,
  exportHandle,
  GiB,
  granted,
  importHandle,
  loadBallast,
  type Machine,
  MiB,
  machine,
  map,
  needsPlainProcess,
  pack,
  sendDescriptor,
  simulated,
} from '../support';

const BYTES = 768 * MiB;
const REST = GiB - BYTES;

test('it stays charged after its handle is released, until it is unmapped', async (t) => {
  const { cuda } = await (await machine(t)).start();
  const handle = await granted(createPhysical(cuda, BYTES));
  const address = await map(cuda, BYTES, handle);
  await cuda.must('cuMemRelease', handle);
  await expectRoom(cuda, REST);
  await cuda.must('cuMemUnmap', address, BYTES);
  await expectRoom(cuda, GiB);
});

test('it stays charged after it is unmapped, until its handle is released', async (t) => {
  const { cuda } = await (await machine(t)).start();
  const handle = await granted(createPhysical(cuda, BYTES));
  await cuda.must('cuMemUnmap', await map(cuda, BYTES, handle), BYTES);
  await expectRoom(cuda, REST);
  await cuda.must('cuMemRelease', handle);
  await expectRoom(cuda, GiB);
});

test('mapped twice, it is charged once and until both mappings go', async (t) => {
  const { cuda } = await (await machine(t)).start();
  const handle = await granted(createPhysical(cuda, BYTES));
  const address = await map(cuda, BYTES, handle, handle);
  await cuda.must('cuMemRelease', handle);
  await cuda.must('cuMemUnmap', address, BYTES);
  await expectRoom(cuda, REST);
  await cuda.must('cuMemUnmap', address + BigInt(BYTES), BYTES);
  await expectRoom(cuda, GiB);
});

test('one cuMemUnmap refunds every mapping that it covers', async (t) => {
  const { cuda } = await (await machine(t)).start();
  const handles = await Promise.all(Array.from({ length: 40 }, () => granted(createPhysical(cuda, 20 * MiB))));
  const address = await map(cuda, 20 * MiB, ...handles);
  for (const handle of handles) await cuda.must('cuMemRelease', handle);
  await cuda.must('cuMemUnmap', address + BigInt(200 * MiB), 500 * MiB);
  await expectRoom(cuda, GiB - 300 * MiB);
});

test('retained twice and released once, it is still charged', async (t) => {
  const { cuda } = await (await machine(t)).start();
  const handle = await granted(createPhysical(cuda, BYTES));
  const address = await map(cuda, BYTES, handle);
  await cuda.must('cuMemRelease', handle);
  const first = await cuda.must('cuMemRetainAllocationHandle', OUT, address);
  const second = await cuda.must('cuMemRetainAllocationHandle', OUT, address + BigInt(MiB));
  await cuda.must('cuMemUnmap', address, BYTES);
  await cuda.must('cuMemRelease', first);
  await expectRoom(cuda, REST);
  await cuda.must('cuMemRelease', second);
  await expectRoom(cuda, GiB);
});

test('reserving addresses costs nothing', async (t) => {
  const { cuda } = await (await machine(t)).start();
  await cuda.must('cuMemAddressReserve', OUT, 64 * GiB, 0, 0, 0);
  await expectRoom(cuda, GiB);
});

describe('shared between two processes of a group', () => {
  async function share(t: TestContext, m?: Machine, forks = 0) {
    m ??= await machine(t, { descriptorLocks: true });
    const [exporter, importer] = await m.pair({}, { forks });
    const original = await granted(createPhysical(exporter.cuda, BYTES, { exportable: true }));
    const sent = await exportHandle(exporter.cuda, original);
    const received = await sendDescriptor(exporter.agent, sent, importer.agent);
    const imported = await importHandle(importer.cuda, received);
    const address = await map(importer.cuda, BYTES, imported);
    await exporter.agent.call('close', sent);
    await importer.agent.call('close', received);
    const drop = async () => {
      await importer.cuda.must('cuMemUnmap', address, BYTES);
      await importer.cuda.must('cuMemRelease', imported);
    };
    return { m, exporter, importer, original, drop };
  }

  test('it is charged once, and to the end if the importer lets go first', async (t) => {
    const { m, exporter, importer, original, drop } = await share(t);
    await m.tick(importer);
    await expectRoom(importer.cuda, REST);
    await drop();
    await expectRoom(importer.cuda, REST);
    await exporter.cuda.must('cuMemRelease', original);
    await expectTrueUse(m, importer.cuda);
    await expectRoom(importer.cuda, GiB);
  });

  test('it stays charged when the exporter releases it', async (t) => {
    const { m, exporter, importer, original, drop } = await share(t);
    await exporter.cuda.must('cuMemRelease', original);
    await expectRoom(exporter.cuda, REST);
    await m.tick(exporter);
    await expectRoom(importer.cuda, REST);
    await drop();
    await expectTrueUse(m, importer.cuda);
    await expectRoom(exporter.cuda, GiB);
  });

  test.for(['importer', 'nobody'] as const)(
    'it is charged once, and hides no module, when NVML’s figure for it passes to the %s',
    async (sharedOwner, t) => {
      const m = simulated(t, { sharedOwner, nvmlPids: 'own', descriptorLocks: true });
      const { exporter, importer, original, drop } = await share(t, m);
      await exporter.cuda.must('cuMemRelease', original);
      await Promise.all([m.tick(importer), m.tick(exporter)]);
      await expectRoom(importer.cuda, REST);
      const module = await loadBallast(importer, 64 * MiB);
      await m.tick(importer);
      await expectRoom(exporter.cuda, REST - 64 * MiB);
      await importer.cuda.must('cuModuleUnload', module);
      await drop();
      await expectTrueUse(m, importer.cuda);
      await expectRoom(exporter.cuda, GiB);
    },
  );

  test('a module stays charged while the driver is slow to return from releasing an import', async (t) => {
    const m = simulated(t, { sharedOwner: 'importer', nvmlPids: 'own', descriptorLocks: true });
    const { exporter, importer, original, drop } = await share(t, m);
    await exporter.cuda.must('cuMemRelease', original);
    await loadBallast(importer, 400 * MiB);
    await m.tick(importer);
    const fault = m.fault({ call: 'cuMemRelease', action: 'hang', after: true });
    const dropped = drop();
    await eventually(() => fault().struck).toBe(1);
    await m.tick(importer);
    m.sim.clearFaults();
    await dropped;
    await exporter.cuda.alloc(800 * MiB);
    expect(await m.used()).toBeLessThanOrEqual(m.limit(GiB, 2));
  });

  test('both close all descriptors and open others: a forked child has those, and it is charged once', async (t) => {
    needsPlainProcess(t);
    const { m, exporter, importer, original, drop } = await share(t, simulated(t, { descriptorLocks: true }), 1);
    const numbers = Array.from({ length: 30 }, (_, i) => 4 + i);
    const [F_GETFD, O_RDONLY] = [1, 0];
    for (const { agent } of [exporter, importer]) {
      for (const number of numbers) await agent.call('close', number);
      const opened = [];
      for (const _ of numbers) opened.push((await agent.call('open', '/dev/null', O_RDONLY)).status);
      const { caller } = await agent.fork();
      for (const number of opened) expect((await caller.call('fcntl', number, F_GETFD)).status, `${number}`).toBe(0);
      caller.hangUp();
    }
    await exporter.cuda.must('cuMemRelease', original);
    await Promise.all([m.tick(importer), m.tick(exporter)]);
    await expectRoom(exporter.cuda, REST);
    await drop();
    await expectTrueUse(m, importer.cuda);
  });

  test('it is charged once, and to the end, when the ledger is deleted', async (t) => {
    const { m, exporter, importer, original, drop } = await share(t);
    await exporter.cuda.must('cuMemRelease', original);
    for (const ledger of m.ledgers()) rmSync(ledger);
    for (let ticks = 0; ticks < 3; ticks++) await Promise.all([m.tick(importer), m.tick(exporter)]);
    await expectTrueUse(m, importer.cuda);
    await drop();
    await expectTrueUse(m, importer.cuda);
    await expectRoom(exporter.cuda, GiB);
  });

  test('it stays charged when the exporter dies', async (t) => {
    needsPlainProcess(t); // under qemu-user the simulator cannot see a kill
    const { m, exporter, importer, drop } = await share(t);
    await exporter.agent.kill();
    await expectTrueUse(m, importer.cuda);
    await expectRoom(importer.cuda, REST + m.context);
    await drop();
    await expectRoom(importer.cuda, GiB + m.context);
  });

  test('it is refunded when the importer, its last holder, dies', async (t) => {
    needsPlainProcess(t); // under qemu-user the simulator cannot see a kill
    const { m, exporter, importer, original } = await share(t);
    await exporter.cuda.must('cuMemRelease', original);
    await importer.agent.kill();
    await expectTrueUse(m, exporter.cuda);
    await expectRoom(exporter.cuda, GiB + m.context);
  });
});

test('imported by its own exporter, it is charged once', async (t) => {
  const m = await machine(t, { descriptorLocks: true });
  const { agent, cuda } = await m.start();
  const handle = await granted(createPhysical(cuda, BYTES, { exportable: true }));
  const descriptor = await exportHandle(cuda, handle);
  const again = await importHandle(cuda, descriptor);
  await agent.call('close', descriptor);
  await expectRoom(cuda, REST);
  await cuda.must('cuMemRelease', handle);
  await expectRoom(cuda, REST);
  await cuda.must('cuMemRelease', again);
  await expectRoom(cuda, GiB);
});

test('a block opened through cuIpcOpenMemHandle is charged to its owner alone', async (t) => {
  needsPlainProcess(t);
  const m = await machine(t);
  const [owner, guest] = await m.pair();
  const handle = Buffer.alloc(64);
  await owner.cuda.must('cuIpcGetMemHandle', handle, await granted(owner.cuda.alloc(BYTES)));
  // The handle goes by value: x86-64 puts it on the stack, after six registers, and AArch64 passes its address.
  const lazyPeerAccess = 1;
  const onStack = Array.from({ length: 8 }, (_, i) => handle.readBigUInt64LE(8 * i));
  const rest = process.arch === 'x64' ? [lazyPeerAccess, 0, 0, 0, 0, ...onStack] : [handle, lazyPeerAccess];
  const pointer = await guest.cuda.must('cuIpcOpenMemHandle_v2', OUT, ...rest);
  await expectRoom(guest.cuda, REST);
  await guest.cuda.must('cuIpcCloseMemHandle', pointer);
  await expectRoom(guest.cuda, REST);
});

test('imported from outside the group, it is its maker’s to pay for', async (t) => {
  const m = await machine(t);
  const [outsider, importer] = [await m.start({ LD_PRELOAD: undefined }), await m.start()];
  const sent = await exportHandle(
    outsider.cuda,
    await granted(createPhysical(outsider.cuda, 2 * GiB, { exportable: true })),
  );
  const handle = await importHandle(importer.cuda, await sendDescriptor(outsider.agent, sent, importer.agent));
  await map(importer.cuda, 2 * GiB, handle);
  await m.tick(importer);
  await expectRoom(importer.cuda, GiB);
});

test.for(['unbound', 'destroyed'])('bound to an array, it is charged until that is %s', async (end, t) => {
  const { cuda } = await (await machine(t)).start();
  const array = await cuda.must('cuArray3DCreate_v2', OUT, arrayShape(4096, 8192, 0, CU.CUDA_ARRAY3D_DEFERRED_MAPPING));
  const handle = await granted(createPhysical(cuda, BYTES, { usage: CU.CU_MEM_CREATE_USAGE_TILE_POOL }));
  const bind = async (memOperationType: number, memory: bigint) => {
    const binding = { 'resource.array': array, memOperationType, 'memHandle.memHandle': memory, deviceBitMask: 1 };
    await cuda.must('cuMemMapArrayAsync', pack('CUarrayMapInfo', binding), 1, null);
    await cuda.must('cuCtxSynchronize');
  };
  await bind(CU.CU_MEM_OPERATION_TYPE_MAP, handle);
  await cuda.must('cuMemRelease', handle);
  await expectRoom(cuda, REST);
  await (end === 'unbound' ? bind(CU.CU_MEM_OPERATION_TYPE_UNMAP, 0n) : cuda.must('cuArrayDestroy', array));
  await expectRoom(cuda, GiB);
});
