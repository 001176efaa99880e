// One total, used and free behind every query.
import { expect, test } from 'vitest';
import { eventually, expectAbout, expectRoom, expectView, GiB, granted, MiB, machine, simulated } from '../support';

test.for(['link', 'dlsym'] as const)('CUDA and both versions of NVML show the quota, by %s', async (route, t) => {
  const m = await machine(t);
  const [program, sibling] = await m.pair({}, { route });
  await granted(program.cuda.alloc(256 * MiB));
  await granted(sibling.cuda.alloc(128 * MiB));
  await expectView(program, m.limit(GiB, 2), 640 * MiB);
});

test('a program that only reads NVML, like nvidia-smi, sees its group’s quota and makes no context', async (t) => {
  const m = await machine(t);
  const holder = await m.start();
  await granted(holder.cuda.alloc(256 * MiB));
  const { nvml } = m.spawn();
  expect((await nvml.memory()).total).toBe(m.limit());
  expectAbout((await nvml.memory()).used, m.limit(256 * MiB));
  expectAbout(await m.used(), m.limit(256 * MiB));
  await holder.agent.kill();
  await eventually(async () => (await nvml.memory()).used).toBe(0);
  expect((await m.spawn().nvml.memory()).used).toBe(0);
});

test('what is left of a page counts as reserved, not as used', async (t) => {
  const { nvml } = (await machine(t)).spawn(GiB + 123_456);
  expect(await nvml.memory()).toEqual({ total: GiB + 123_456, free: GiB, used: 0, reserved: 123_456 });
});

test('the total is the quota before there is a context', async (t) => {
  const m = await machine(t);
  const { cuda } = m.spawn();
  await cuda.must('cuInit', 0);
  expect(await cuda.totalMemory()).toBe(m.limit());
});

test('what the driver reserves for itself does not come out of the quota', async (t) => {
  const m = simulated(t, { reservedBytes: 400 * MiB });
  await expectView(await m.start(), m.limit(), GiB);
});

test('a limit lowered below use kills nothing: free is 0 until use falls', async (t) => {
  const m = await machine(t);
  const program = await m.start();
  const block = await granted(program.cuda.alloc(768 * MiB));
  await m.cli('set-limit', `${m.limit(512 * MiB)}B`);
  await expectView(program, m.limit(512 * MiB), 0);
  await expectRoom(program.cuda, 0);
  await program.cuda.must('cuMemFree_v2', block);
  await expectRoom(program.cuda, 512 * MiB);
});
