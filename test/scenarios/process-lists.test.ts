// NVML's process lists: what they show under a limit, and which of their figures the shim may take for its own.
import { describe, expect, test } from 'vitest';
import { words } from '../../lib/harness/agent/structs';
import {
  eventually,
  expectAbout,
  expectRoom,
  GiB,
  granted,
  limited,
  loadBallast,
  MiB,
  machine,
  NO_EXTRAS,
  type Program,
  pidNamespace,
  shown,
  simulated,
} from '../support';

const INSUFFICIENT_SIZE = 7;

/** nvmlDeviceGetRunningProcessDetailList, in compute mode. */
async function details({ agent, nvml }: Program) {
  const { value: array } = await agent.call('calloc', 16, 32);
  const list = words(24 | (1 << 24), 16, array);
  await nvml.must('nvmlDeviceGetRunningProcessDetailList', await nvml.device(), list);
  const entries = Buffer.alloc(32 * list.readUInt32LE(8));
  await agent.call('memcpy', entries, array, entries.length);
  return Array.from({ length: entries.length / 32 }, (_, i) => ({
    pid: entries.readUInt32LE(32 * i),
    bytes: Number(entries.readBigUInt64LE(32 * i + 8)),
  }));
}

const FORMS: [string, (program: Program) => Promise<{ pid: number; bytes: number }[]>][] = [
  ['the first version', ({ nvml }) => nvml.processes(0, 'Compute', 1)],
  ['the second', ({ nvml }) => nvml.processes(0, 'Compute', 2)],
  ['the third', ({ nvml }) => nvml.processes(0, 'Compute', 3)],
  ['the detailed list', details],
];

describe.for(FORMS)('%s', ([name, list]) => {
  test('shows the group’s processes alone, and none above the total', async (t) => {
    const m = name.includes('detailed') ? simulated(t) : await machine(t); // only Hopper and later have that one
    const neighbour = await m.start({ LD_PRELOAD: undefined });
    await granted(neighbour.cuda.alloc(3 * GiB));
    const [first, second] = await m.pair();
    await granted(first.cuda.alloc(768 * MiB));
    await granted(second.cuda.alloc(64 * MiB));
    const viewer = m.spawn(m.limit(GiB, 2));
    const figures = async () => (await list(viewer)).map(({ bytes }) => bytes);

    const listed = await figures();
    expect(listed).toHaveLength(2);
    expectAbout(listed[0]!, m.limit(768 * MiB));
    expectAbout(listed[1]!, m.limit(64 * MiB));
    expect(listed[0]! + listed[1]!).toBe((await viewer.nvml.memory()).used);

    await m.cli('set-limit', '64MiB');
    expect(await figures()).toEqual([64 * MiB, 64 * MiB]);
    await first.agent.kill();
    await eventually(figures).toHaveLength(1);
  });
});

test.for(['own', 'host', 'zero', 'none', 'sandbox', 'mps'] as const)(
  'where the driver’s lists are "%s", a process is shown once, by a PID that the viewer can look up',
  async (nvmlPids, t) => {
    const m = simulated(t, { nvmlPids, neighbourBytes: 6 * GiB, ...NO_EXTRAS });
    const program = await m.start();
    await granted(program.cuda.alloc(256 * MiB));
    await m.tick(program);
    const { pid, usedBytes } = m.sim.truth().cards[0]!.processes[0]!;
    const { nvml } = m.spawn();
    expect(await nvml.processes()).toEqual([{ pid, bytes: usedBytes }]);
    for (const list of ['Graphics', 'MPSCompute']) expect(await nvml.processes(0, list)).toEqual([]);
  },
);

test('a neighbour is left out of the graphics list too', async (t) => {
  const m = simulated(t, { nvmlPids: 'own' });
  await m.bare().cuda.must('vgpuSimHiddenMemory', 0, 6 * GiB, 1);
  const program = await m.start();
  await program.cuda.must('vgpuSimHiddenMemory', 0, 100 * MiB, 1);
  await m.tick(program);
  for (const version of [1, 2, 3] as const)
    expect(await program.nvml.processes(0, 'Graphics', version)).toEqual([
      { pid: program.agent.pid, bytes: m.limit(100 * MiB) },
    ]);
});

test('a buffer that is too small gets the count that is needed, and nothing is written past it', async (t) => {
  const m = await machine(t);
  await m.start({ LD_PRELOAD: undefined });
  const [{ nvml }] = await m.pair();
  for (const room of [0, 1]) {
    const [count, entries] = [words(room), Buffer.alloc(48, 0xee)];
    const status = await nvml.call(
      'nvmlDeviceGetComputeRunningProcesses_v3',
      await nvml.device(),
      count,
      room ? entries : null,
    );
    expect([status, count.readUInt32LE(), entries.subarray(24)]).toEqual([
      INSUFFICIENT_SIZE,
      2,
      Buffer.alloc(24, 0xee),
    ]);
  }
});

test('with no limit, and for bad arguments or a failing driver, the answer is the driver’s', async (t) => {
  const m = simulated(t, { neighbourBytes: 6 * GiB });
  const [unlimited, driver] = [await m.start({}), m.bare()];
  expect(await unlimited.nvml.processes()).toEqual(await driver.nvml.processes());

  const program = m.spawn({ ...limited(GiB), VGPU_GROUP: 'limited' });
  const answers = async ({ nvml }: Program) => {
    const [call, device] = ['nvmlDeviceGetComputeRunningProcesses_v3', await nvml.device()];
    return [
      await nvml.call(call, null, words(4), Buffer.alloc(96)),
      await nvml.call(call, device, null, null),
      await nvml.call(call, device, words(4), null),
      await nvml.call('nvmlDeviceGetRunningProcessDetailList', device, null),
      await nvml.call('nvmlDeviceGetRunningProcessDetailList', device, words(7, 0, 0)),
    ];
  };
  expect(await answers(program)).toEqual(await answers(driver));
  m.fault({ call: 'nvmlDeviceGetComputeRunning*', fail: 15, times: 0 });
  await expect(program.nvml.processes()).rejects.toThrow('error 15');
});

describe('one PID stands for many processes', () => {
  test.for(['sandbox', 'mps'] as const)('under "%s", nobody is charged another’s memory', async (nvmlPids, t) => {
    const m = simulated(t, { nvmlPids, cardExtraBytes: 4 * MiB, processExtraBytes: 5 * MiB });
    const first = await m.start(m.limit(GiB, 2));
    await granted(first.cuda.alloc(256 * MiB));
    await m.tick(first);
    const outsider = await m.start({ LD_PRELOAD: undefined });
    await granted(outsider.cuda.alloc(4 * GiB));
    const second = await m.start(m.limit(GiB, 2));
    await granted(second.cuda.alloc(256 * MiB));
    await Promise.all([m.tick(first), m.tick(second)]);
    for (const { cuda } of [first, second]) await expectRoom(cuda, 512 * MiB);
  });

  test('in a sandbox of an unknown kind, a group’s processes find that out from each other', async (t) => {
    const m = simulated(t, { nvmlPids: 'sandbox', sandboxPid: 4_100_000, ...NO_EXTRAS });
    const first = await m.start(m.limit(GiB, 2));
    await granted(first.cuda.alloc(256 * MiB));
    await m.tick(first);
    const second = await m.start(m.limit(GiB, 2));
    await granted(second.cuda.alloc(256 * MiB));
    await Promise.all([m.tick(first), m.tick(second)]);
    for (const { cuda } of [first, second]) await expectRoom(cuda, 512 * MiB);
  });

  test('but a process that is PID 1 of its own container is still measured', async (t) => {
    const m = simulated(t, { nvmlPids: 'own' });
    const program = await m.start(m.limit(), { wrapper: pidNamespace(t) });
    await loadBallast(program, 256 * MiB);
    await eventually(() => shown(m, program.cuda)).toBe(m.limit(256 * MiB));
  });
});
