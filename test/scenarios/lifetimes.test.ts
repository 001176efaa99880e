// A charge lasts as long as the memory: through contexts' ends, deaths, forks and execs.
import { describe, expect, test } from 'vitest';
import { Cuda, OUT } from '../../lib/harness/agent';
import {
  CU,
  eventually,
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  KINDS,
  KiB,
  loadBallast,
  MiB,
  machine,
  needsPlainProcess,
  OOM,
  type Program,
  pack,
  pidNamespace,
  processStatus,
  simulated,
} from '../support';

describe('a context ends with live blocks of every kind', () => {
  const ENDINGS: [string, (cuda: Cuda) => Promise<() => Promise<unknown>>][] = [
    ['reset', (cuda) => cuda.start().then(() => () => cuda.must('cuDevicePrimaryCtxReset_v2', 0))],
    ['reset, old export', (cuda) => cuda.start().then(() => () => cuda.must('cuDevicePrimaryCtxReset', 0))],
    ['released', (cuda) => cuda.start().then(() => () => cuda.must('cuDevicePrimaryCtxRelease_v2', 0))],
    [
      'destroyed',
      (cuda) => cuda.must('cuCtxCreate_v2', OUT, 0, 0).then((own) => () => cuda.must('cuCtxDestroy_v2', own)),
    ],
  ];

  test.for(ENDINGS)('%s: what it freed is refunded, and what outlives it is not', async ([, begin], t) => {
    const m = await machine(t);
    const sibling = await m.start(m.limit(GiB, 2));
    const { cuda } = m.spawn(m.limit(GiB, 2));
    await cuda.must('cuInit', 0);
    const end = await begin(cuda);
    for (const allocator of KINDS) expect((await allocator.take(cuda, 128 * MiB)).status).toBe(0);
    await granted(cuda.alloc(4 * KiB));
    await end();
    await expectTrueUse(m, sibling.cuda);

    // The driver may hand out the same addresses again.
    await cuda.start();
    await cuda.must('cuMemFree_v2', await granted(cuda.alloc(4 * KiB)));
    await expectRoom(cuda, m.limit(GiB, 2) - (await m.used()));
  });

  test('but a primary context retained twice and released once has not ended', async (t) => {
    const { cuda } = await (await machine(t)).start();
    await cuda.start();
    await granted(cuda.alloc(768 * MiB));
    await cuda.must('cuDevicePrimaryCtxRelease_v2', 0);
    await expectRoom(cuda, 256 * MiB);
  });

  test('and another context’s blocks stay charged', async (t) => {
    const m = await machine(t);
    const { cuda } = await m.start(m.limit(GiB, 2));
    await granted(cuda.alloc(512 * MiB));
    const own = await cuda.must('cuCtxCreate_v2', OUT, 0, 0);
    await granted(cuda.alloc(256 * MiB));
    await cuda.must('cuCtxDestroy_v2', own);
    await expectRoom(cuda, 512 * MiB + m.context);
  });
});

test('cuCtxDetach ends a context only when it undoes no attach', async (t) => {
  const m = await machine(t);
  const { cuda } = await m.start(m.limit(GiB, 2));
  t.skip((await cuda.address('cuCtxAttach')) === 0n, 'this driver has no cuCtxAttach');
  const context = await cuda.must('cuCtxCreate_v2', OUT, 0, 0);
  await granted(cuda.alloc(768 * MiB));
  await cuda.must('cuCtxDetach', await cuda.must('cuCtxAttach', OUT, 0));
  await expectRoom(cuda, 256 * MiB);
  await cuda.must('cuCtxDetach', context);
  await cuda.start();
  await expectRoom(cuda, GiB + m.context);
});

test('a green context brings the primary one with it, and takes it away', async (t) => {
  const m = await machine(t);
  const sibling = await m.start(m.limit(GiB, 2));
  const { cuda } = m.spawn(m.limit(GiB, 2));
  t.skip((await cuda.address('cuGreenCtxCreate')) === 0n, 'this driver has no green contexts');
  await cuda.must('cuInit', 0);
  const resource = pack('CUdevResource', {});
  await cuda.must('cuDeviceGetDevResource', 0, resource, CU.CU_DEV_RESOURCE_TYPE_SM);
  const description = await cuda.must('cuDevResourceGenerateDesc', OUT, resource, 1);
  const green = await cuda.must('cuGreenCtxCreate', OUT, description, 0, CU.CU_GREEN_CTX_DEFAULT_STREAM);
  await cuda.must('cuCtxSetCurrent', await cuda.must('cuCtxFromGreenCtx', OUT, green));
  expect((await cuda.alloc(2 * GiB)).status).toBe(OOM);
  await granted(cuda.alloc(768 * MiB));
  await expectTrueUse(m, sibling.cuda);
  await cuda.must('cuGreenCtxDestroy', green);
  await expectRoom(sibling.cuda, GiB + m.context);
});

test('more processes than a ledger has slots come and are killed, and the next still gets one', async (t) => {
  const m = simulated(t);
  for (let started = 0; started < 1100; started += 50) {
    const readers = Array.from({ length: 50 }, () => m.spawn());
    for (const { total } of await Promise.all(readers.map(({ nvml }) => nvml.memory()))) expect(total).toBe(m.limit());
    await Promise.all(readers.map(({ agent }) => agent.kill()));
  }
  await expectRoom((await m.start()).cuda, GiB);
});

describe('a holder', () => {
  const DEATHS: [string, (program: Program) => Promise<unknown>][] = [
    ['gets SIGKILL', ({ agent }) => agent.kill()],
    ['calls _exit', ({ agent }) => agent.call('_exit', 0).catch(() => agent.exited)],
    ['returns from main', async ({ agent }) => expect(await agent.stop()).toMatchObject({ code: 0, signal: null })],
  ];

  test.for(DEATHS)('%s: its memory can be had at once', async ([, die], t) => {
    const m = await machine(t);
    const [holder, { cuda }] = await m.pair();
    await granted(holder.cuda.alloc(768 * MiB));
    await die(holder);
    await expectRoom(cuda, GiB + m.context);
  });

  test('gets SIGKILL: its memory shows as free with nobody asking for it', async (t) => {
    needsPlainProcess(t); // under qemu-user the simulator cannot see a kill
    const m = await machine(t);
    const [holder, { cuda }] = await m.pair();
    await granted(holder.cuda.alloc(768 * MiB));
    await holder.agent.kill();
    await expectTrueUse(m, cuda);
  });

  test('execs another program: its memory can be had', async (t) => {
    needsPlainProcess(t);
    const m = await machine(t);
    const [holder, { cuda }] = await m.pair();
    await granted(holder.cuda.alloc(768 * MiB));
    holder.agent.call('execlp', 'sleep', 'sleep', '600', null).catch(() => {});
    await eventually(() => processStatus(holder.agent.pid, 'Name')).toBe('sleep');
    await expectTrueUse(m, cuda);
    await expectRoom(cuda, GiB + m.context);
  });

  test('closes every descriptor: its charge stands', async (t) => {
    const m = simulated(t); // a real driver does not survive losing its own
    const [holder, { cuda }] = await m.pair();
    await granted(holder.cuda.alloc(768 * MiB));
    await Promise.all(Array.from({ length: 1021 }, (_, i) => holder.agent.call('close', 3 + i)));
    await m.tick(holder);
    await expectRoom(cuda, 256 * MiB);
    await expectRoom(holder.cuda, 256 * MiB);
  });

  test('is in another PID namespace: its charge stands while it lives, and no longer', async (t) => {
    const m = await machine(t, { processFigures: true }); // else each would be PID 1, as a modelled sandbox is
    const [holder, { cuda }] = await m.pair({}, { wrapper: pidNamespace(t) });
    await granted(holder.cuda.alloc(768 * MiB));
    await granted(cuda.alloc(2 * MiB));
    expect((await cuda.alloc(512 * MiB)).status).toBe(OOM);
    await holder.agent.stop();
    await granted(cuda.alloc(512 * MiB));
  });
});

describe.for(['fork', 'clone'] as const)('a child made by %s', (how) => {
  test.for(['exit', '_exit'])('calls %s: the parent’s charge stands', async (exit, t) => {
    const m = await machine(t);
    const [parent, sibling] = await m.pair({}, { forks: 1 });
    await granted(parent.cuda.alloc(768 * MiB));
    const child = await parent.agent.fork(how);
    await expect(child.caller.call(exit, 0)).rejects.toThrow(/has gone/);
    const status = Buffer.alloc(4, 0xff);
    await parent.agent.call('waitpid', child.pid, status, 0);
    expect(status.readInt32LE()).toBe(0);
    await expectRoom(sibling.cuda, 256 * MiB);
    await expectRoom(parent.cuda, 256 * MiB);
  });

  test('does not keep a dead parent’s charge alive', async (t) => {
    needsPlainProcess(t); // qemu-user ignores MADV_DONTFORK
    const m = simulated(t); // a real driver keeps the memory itself while the child has its descriptors
    const [parent, sibling] = await m.pair({}, { forks: 1 });
    await granted(parent.cuda.alloc(768 * MiB));
    const child = await parent.agent.fork(how);
    await parent.agent.kill();
    await expectRoom(sibling.cuda, GiB + m.context);
    expect((await child.caller.call('kill', child.pid, 0)).status, 'the child lives').toBe(0);
  });
});

test('a forked child that uses its parent’s pointer gets the driver’s answer, and refunds nothing', async (t) => {
  const m = await machine(t);
  const misuse = async ({ agent, cuda }: Program) => {
    const pointer = await granted(cuda.alloc(768 * MiB));
    const child = new Cuda((await agent.fork()).caller);
    return [
      await child.free(pointer),
      (await child.alloc(MiB)).status,
      await child.call('cuMemGetInfo_v2', null, null),
    ];
  };
  const parent = await m.start(m.limit(), { forks: 1 });
  expect(await misuse(parent)).toEqual(await misuse(await m.start({ LD_PRELOAD: undefined }, { forks: 1 })));
  await expectRoom(parent.cuda, 256 * MiB);
});

test.for(['nothing', 'NVML'])(
  'forked workers have their own slots and ticks, where the parent used %s',
  async (used, t) => {
    const m = await machine(t, { processFigures: true });
    const parent = m.spawn(m.limit(GiB, 3), { forks: 3 });
    await parent.cuda.address('cuInit');
    if (used === 'NVML') await parent.nvml.memory();
    const workers = [];
    for (let i = 0; i < 3; i++) {
      const { pid, caller } = await parent.agent.fork();
      workers.push({ pid, cuda: new Cuda(caller) });
    }
    for (const worker of workers) await worker.cuda.start();
    for (const worker of workers) await loadBallast(worker, 128 * MiB);
    await expectTrueUse(m, workers[0]!.cuda);
    process.kill(workers[1]!.pid, 'SIGKILL');
    await parent.agent.call('waitpid', workers[1]!.pid, null, 0);
    await expectRoom(workers[0]!.cuda, GiB + m.context - 256 * MiB);
  },
);

test('the driver is closed with dlclose while the tick runs, and opened again', async (t) => {
  const m = await machine(t);
  const program = await m.start();
  const { agent, cuda, nvml } = program;
  await nvml.memory();
  await nvml.must('nvmlShutdown');
  for (const library of [cuda, nvml]) expect((await agent.call('dlclose', await library.handle())).status).toBe(0);
  await m.tick(program);
  const again = new Cuda(agent);
  await again.start();
  await expectRoom(again, GiB);
  expect(await agent.stop()).toMatchObject({ code: 0 });
});
