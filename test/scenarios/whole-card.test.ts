// The scenarios that fill the card or read its total, and so must have it to themselves.
import { expect, test } from 'vitest';
import {
  createPhysical,
  eventually,
  expectAbout,
  expectRoom,
  expectTrueUse,
  expectView,
  exportHandle,
  GiB,
  granted,
  KINDS,
  limited,
  MiB,
  machine,
  OOM,
  onGpu,
  type Program,
  roundDown,
  simulated,
  slack,
} from '../support';

test('a neighbour leaves 200 MiB on the card: that is what is free', async (t) => {
  const m = await machine(t);
  const program = await m.start();
  const neighbour = await m.start({ LD_PRELOAD: undefined });
  await granted(neighbour.cuda.alloc(roundDown((await neighbour.cuda.memoryInfo()).free - 200 * MiB)));
  await expectView(program, m.limit(), 200 * MiB);
  expect((await program.cuda.alloc(512 * MiB)).status).toBe(OOM);
  await neighbour.agent.stop();
  await eventually(() => m.used()).toBeLessThanOrEqual(m.context + slack);
  await expectRoom(program.cuda, GiB);
});

test.for(['4096g', 'none', ''])('under the limit "%s", the figures are the card’s', async (limit, t) => {
  // Under any limit, what is free is shown in whole pages.
  const whole = (bytes: number) => (limit === '4096g' ? roundDown(bytes) : bytes);
  const m = await machine(t);
  const [program, driver] = [await m.start(limited(limit)), await m.start({ LD_PRELOAD: undefined })];
  await granted(program.cuda.alloc(256 * MiB));
  const figures = async ({ cuda, nvml }: Program) => {
    const [first, second] = [await nvml.memory(0, 1), await nvml.memory(0, 2)];
    const { total, free } = await cuda.memoryInfo();
    return [total, await cuda.totalMemory(), first.total, second.total, ...[free, first.free, second.free].map(whole)];
  };
  expect(await figures(program)).toEqual(await figures(driver));
});

test('exported and released, it is charged while the descriptor alone keeps it', async (t) => {
  const m = await machine(t, { descriptorLocks: true });
  const [exporter, importer] = await m.pair();
  const before = (await m.judge.nvml.memory()).used;
  const handle = await granted(createPhysical(exporter.cuda, 768 * MiB, { exportable: true }));
  const sent = await exportHandle(exporter.cuda, handle);
  await exporter.cuda.must('cuMemRelease', handle);
  await m.tick(exporter);
  expectAbout((await m.judge.nvml.memory()).used - before, 768 * MiB); // it is in no process's figure now
  await expectRoom(importer.cuda, 256 * MiB);
  await exporter.agent.call('close', sent);
  await expectTrueUse(m, importer.cuda);
  await expectRoom(importer.cuda, GiB);
});

test.for(['link', 'dlsym', 'through-itself'] as const)(
  'CUDA_DISABLE_CONTROL shows the card’s own figures, by %s',
  async (route, t) => {
    const m = await machine(t);
    const program = await m.start({ ...limited('lots'), CUDA_DISABLE_CONTROL: 'true' }, { route });
    const driver = await m.start({ LD_PRELOAD: undefined });
    for (const allocator of KINDS) await (await allocator.take(program.cuda, 64 * MiB)).release();
    expect(await program.cuda.memoryInfo()).toEqual(await driver.cuda.memoryInfo());
  },
);

test('many processes start together: each makes one context, and none is refused', async (t) => {
  const m = onGpu ? await machine(t) : simulated(t, { cards: [{ bytes: 256 * GiB }], contextMs: 300 });
  const count = onGpu ? Math.min(32, Math.floor((await m.judge.nvml.memory()).free / 2 / m.context)) : 300;
  const programs = await Promise.all(Array.from({ length: count }, () => m.start(m.limit(GiB, count))));
  if (!onGpu) expect(m.sim.truth().cards[0]!.contextsMade).toBe(count);
  await expectTrueUse(m, programs[0]!.cuda);
  await expectRoom(programs[0]!.cuda, m.limit(GiB, count) - (await m.used()));
});
