import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, readFileSync, symlinkSync, truncateSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { agentPath, eventually, GiB, limited, MiB, shim, simulated } from '../support';
import { expectLimit, hamiPod, json, launch, OOM, TWO_CARDS, vgpu, write } from './helpers';

test("it shows limits, use by kind, peak and processes, and counts our refusals apart from the driver's", async (t) => {
  const m = simulated(t, TWO_CARDS);
  await m.cli('set-limit', '4g', '--compute', '50', '--device', '0');
  const { cuda, agent } = await launch(m);
  const { value } = await cuda.alloc(2 * GiB);
  await cuda.free(value);
  await cuda.free(value);
  await cuda.alloc(GiB);
  await cuda.alloc(8 * GiB);
  await cuda.alloc(4 * GiB);
  m.fault({ call: 'cuMemAlloc', fail: OOM });
  await cuda.alloc(2 * MiB);

  const { cards, groups } = await json(m, 'status');
  const truth = m.sim.truth().cards;
  expect(cards).toMatchObject(truth.map(({ uuid, totalBytes, freeBytes }) => ({ uuid, totalBytes, freeBytes })));
  expect(groups).toMatchObject([
    { name: 'default', processes: [{ pid: agent.pid, command: 'agent', group: 'default' }] },
  ]);
  expect(groups[0].cards).toMatchObject([
    {
      memoryLimitBytes: 4 * GiB,
      computeLimitPercent: 50,
      usedBytes: truth[0]!.usedBytes,
      peakBytes: truth[0]!.peakBytes,
      kindBytes: { linear: GiB, overhead: m.context },
      refusals: 2,
      driverOutOfMemory: 1,
      badFrees: 1,
      lastRefusals: [{ requestedBytes: 4 * GiB, pid: agent.pid }, { requestedBytes: 8 * GiB }],
    },
    { memoryLimitBytes: null, usedBytes: 0 },
  ]);

  const text = await m.cli('status');
  expect(text).toMatch(/^ {2}0 +4 GiB \(set-limit\) +1.29 GiB +2.29 GiB +2 +1 +1 +50% \(set-limit\)$/m);
  expect(text).toMatch(new RegExp(`^ {2}${agent.pid} +agent +0 +1.29 GiB +linear 1 GiB, overhead 300 MiB`, 'm'));
});

test('with no limit, run only measures, and the peak outlasts the job', async (t) => {
  const m = simulated(t);
  const { cuda, agent, stderr } = await launch(m);
  expect((await cuda.alloc(20 * GiB)).status).toBe(0);
  await agent.kill();
  expect(stderr()).toBe('');
  expect(await m.status()).toMatchObject({
    processes: [],
    cards: [{ memoryLimitBytes: null, usedBytes: 0, peakBytes: await m.peak() }],
  });
});

test('it names each source of a limit', async (t) => {
  const m = simulated(t);
  const { folder, env } = m.install();
  write(join(folder, 'vgpu.conf'), 'CUDA_DEVICE_MEMORY_LIMIT=2g\n');
  const source = async (args: string, from = {}) => (await json(m, args, from)).groups[0].cards[0];

  expect(await source('status', env)).toMatchObject({ memorySource: 'vgpu.conf', memoryLimitBytes: 2 * GiB });
  await m.start({ VGPU_GROUP: 'a', ...limited('3g'), CUDA_DEVICE_SM_LIMIT: '40' });
  expect(await source('status --group a')).toMatchObject({ memorySource: 'environment', computeStrict: false });
  expect(await m.cli('status', '--group', 'a')).toContain('40% when shared (environment)');
  await m.start(env);
  expect(await source('status --group all-users')).toMatchObject({ memorySource: 'vgpu.conf' });
});

test('with the shim preloaded into it, it sees the real card and joins no group', async (t) => {
  const m = simulated(t);
  const { cards, groups } = await json(m, 'status', { LD_PRELOAD: shim, ...limited('1g') });
  expect(cards[0].totalBytes).toBe(24 * GiB);
  expect(groups).toMatchObject([{ processes: [], cards: [{ memoryLimitBytes: GiB }] }]);
  expect(m.ledgers()).toEqual([]);
});

test('it still shows the groups while NVML fails', async (t) => {
  const m = simulated(t);
  await launch(m);
  m.sim.set({ nvml: 'notLoaded' });
  const { code, stdout, stderr } = await vgpu(m, 'status');
  expect(code).toBe(0);
  expect(stdout).toContain('Group default: 1 process');
  expect(stderr).toContain('found no NVIDIA driver');
});

test('a damaged ledger costs only its own group', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '1g', '--group', 'good');
  const good = m.ledgers()[0]!;
  const beside = (name: string) => join(dirname(good), `${name}.ledger`);
  write(beside('empty'), '');
  write(beside('noise'), Buffer.alloc(MiB, 0xff));
  copyFileSync(good, beside('short'));
  truncateSync(beside('short'), 4096);
  symlinkSync(good, beside('link'));
  execFileSync('mkfifo', [beside('fifo')]);

  const { groups, unreadable } = await json(m, 'status');
  expect(groups.map(({ name }) => name)).toEqual(['good']);
  expect(unreadable.map(({ name }) => name).sort()).toEqual(['empty', 'fifo', 'link', 'noise', 'short']);
  expect(await vgpu(m, 'status --group short')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('remove it'),
  });
  expect(await vgpu(m, 'status --group absent')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no group'),
  });
});

test("a process's name stays text", async (t) => {
  const m = simulated(t);
  const name = '\x1b[2J\n"\\é';
  symlinkSync(agentPath, join(m.home, name));
  await m.start({}, { program: join(m.home, name) });
  expect((await m.status()).processes[0]!.command).toBe(name);
  expect(await m.cli('status')).toContain('\\x1b[2J\\x0a"\\é');
});

test('on a HAMi node, an operator sees every pod and resizes a running one', async (t) => {
  const m = simulated(t);
  const { node, env } = hamiPod(m, 'lab', 'train', 'aaaa-1');
  const [train, other] = [await m.start(env), await m.start(hamiPod(m, 'web', 'infer', 'bbbb-2').env)];
  expect((await json(m, 'status', node)).groups).toMatchObject([
    { name: 'lab/train:main', pod: { uid: 'aaaa-1' }, cards: [{ memoryLimitBytes: GiB, memorySource: 'environment' }] },
    { name: 'web/infer:main' },
  ]);

  const { stdout } = await vgpu(m, 'set-limit 3g --pod lab/train', node);
  expect(stdout).toContain('Reached 1 running process.');
  expect(stdout).not.toMatch(/capped|caps/);
  await expectLimit(m, train, 3 * GiB);
  await expectLimit(m, other, GiB);
  await train.agent.stop();
  const next = await m.start(env);
  await expectLimit(m, next, 3 * GiB);

  await vgpu(m, 'unset-limit --pod aaaa-1', node);
  await expectLimit(m, next, GiB);
  await next.agent.stop();
  await eventually(async () => (await json(m, 'status --pod train', node)).groups).toMatchObject([
    { processes: [], cards: [{ memoryLimitBytes: GiB }] },
  ]);
});

test('--pod says why it found no one container', async (t) => {
  const m = simulated(t);
  const refusal = async (pod: string, node = {}) => (await vgpu(m, `set-limit 1g --pod ${pod}`, node)).stderr;
  expect(await refusal('x', { VGPU_HAMI_DIR: join(m.home, 'none') })).toContain('holds no pods');
  const { node } = hamiPod(m, 'lab', 'starting', 'cccc-3');
  for (const container of ['a', 'b']) await m.start(hamiPod(m, 'lab', 'two', 'dddd-4', container).env);

  expect(await refusal('starting', node)).toContain('has not used its GPU yet');
  expect(await refusal('web/two', node)).toContain("no pod 'web/two'");
  expect(await refusal('two', node)).toContain('use one of lab/two:a, lab/two:b');
  expect(await refusal('two:b', node)).toBe('');
  expect((await json(m, 'status --pod two', node)).groups).toHaveLength(2);
});

test('after an upgrade, --simulate passes over the machine that an earlier release left', async (t) => {
  const m = simulated(t);
  const folder = join(m.home, `vgpu-${process.geteuid?.()}`, 'simulated');
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  write(join(folder, 'simulator.state'), 'the layout of 0.1.0');
  expect((await json(m, 'status --simulate', { VGPU_SIM_STATE: undefined })).cards).toHaveLength(1);
  // The magic number takes in the layout's size. When it changes, so must the number in the file's name.
  expect(readFileSync(join(folder, 'simulator-3.state')).readBigUInt64LE().toString(16)).toBe('766770736c56c582');
});

test('a lost card is shown as lost, and so is the last one', async (t) => {
  const m = simulated(t, TWO_CARDS);
  m.sim.set({ card: 0, presence: 'lost' });
  for (const command of ['status', 'status --all']) {
    expect((await vgpu(m, command)).stdout).toMatch(
      /^0 +lost( +-)+\n1 +Simulated.*\nCard 0 is lost \(GPU is lost\)\. Look/m,
    );
    expect(await json(m, command)).toMatchObject({
      cards: [{ index: 1 }],
      lostCards: [{ index: 0, error: 'GPU is lost' }],
    });
  }
  m.sim.set({ presence: 'lost' });
  expect(await vgpu(m, 'status')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Card 0 is lost.*Card 1 is lost/),
  });
});

test('a card that this container may not open is not lost', async (t) => {
  const m = simulated(t, TWO_CARDS);
  m.fault({ call: 'nvmlDeviceGetHandleByIndex', fail: 4 });
  expect(await json(m, 'status')).toMatchObject({ cards: [{ index: 1 }], lostCards: [] });
});
