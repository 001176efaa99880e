// How a limit is written, and which of several applies.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  type Env,
  expectAbout,
  expectRefusalToStart,
  expectRoom,
  GiB,
  granted,
  limited,
  type Machine,
  MiB,
  machine,
  type Program,
  simulated,
} from '../support';

/** The limit that a process is shown, once it has joined its group. */
async function total({ cuda }: Program): Promise<number> {
  await cuda.must('cuInit', 0);
  return cuda.totalMemory();
}

function underConf(m: Machine, text: string): Env {
  const { folder, env } = m.install();
  writeFileSync(join(folder, 'vgpu.conf'), text);
  return env;
}

function inPod(m: Machine): { login: Env; pod: Env; ledger: string } {
  const { folder, env } = m.install();
  const cache = join(folder, 'a1b2.cache');
  const pod = { ...env, CUDA_DEVICE_MEMORY_SHARED_CACHE: cache, CUDA_DEVICE_MEMORY_LIMIT_0: '2048m' };
  return { login: env, pod, ledger: `${cache}.ledger` };
}

describe('CUDA_DEVICE_MEMORY_LIMIT', () => {
  test.for([
    ['4Gi', 4 * GiB],
    ['1.5g', 1.5 * GiB],
    ['08G', 8 * GiB],
    ['2g ', 2 * GiB],
    ['2g\r', 2 * GiB],
    ['3 GB', 3 * GiB],
    ['2GiB', 2 * GiB],
    ['3000m', 3000 * MiB],
    ['2097152k', 2 * GiB],
    ['3221225472', 3 * GiB],
  ] as const)('of %j is exact', async ([text, bytes], t) => {
    const m = await machine(t);
    expect(await total(m.spawn(limited(text)))).toBe(Math.min(bytes, await total(m.bare())));
  });

  test('of 50% is half of the card', async (t) => {
    expect(await total(simulated(t, { cards: [{ bytes: 10 * GiB }] }).spawn(limited('50%')))).toBe(5 * GiB);
  });

  test.for(['', '0', '0m', 'none'])('of %j is no limit, but use is still counted', async (text, t) => {
    const m = await machine(t);
    const { cuda } = await m.start(limited(text));
    await cuda.must('cuMemFree_v2', await granted(cuda.alloc(2 * GiB)));
    expectAbout((await m.status()).cards[0]!.peakBytes, m.limit(2 * GiB));
  });

  test.for(['-1', 'lots', '18446744073709551616', '17179869184g', '1,5g', '8gg', '150%'])(
    'of %j fails initialisation with a line that names it',
    async (text, t) => expectRefusalToStart((await machine(t)).spawn(limited(text)), 'CUDA_DEVICE_MEMORY_LIMIT', text),
  );

  test('for one card is named with its index when it is bad', async (t) => {
    const program = (await machine(t)).spawn({ CUDA_DEVICE_MEMORY_LIMIT_0: 'lots' });
    await expectRefusalToStart(program, 'CUDA_DEVICE_MEMORY_LIMIT_0');
  });

  test('is read at load: the program can’t change or drop it', async (t) => {
    const m = await machine(t);
    const { agent, cuda } = m.spawn();
    await agent.call('setenv', 'CUDA_DEVICE_MEMORY_LIMIT', '20g', 1);
    await agent.call('setenv', 'CUDA_DISABLE_CONTROL', 'true', 1);
    await cuda.start();
    await expectRoom(cuda, GiB);
  });
});

/** A member of one named group, which takes the limit that the first to join it brings. */
const member = (limit: number | string = ''): Env => ({ VGPU_GROUP: 'g', ...limited(limit) });

describe('limits from the environment', () => {
  test.for(['stop', 'kill'] as const)('change between two runs (after a %s), with no file deleted', async (end, t) => {
    const m = await machine(t);
    for (const limit of [2 * GiB, 3 * GiB, 1.5 * GiB]) {
      const program = await m.start(limit);
      expect(await total(program)).toBe(limit);
      await program.agent[end]();
    }
    expect(await total(m.spawn({}))).toBe(await total(m.bare()));
  });

  test('hold, for both, when an unconfigured process started first', async (t) => {
    const m = await machine(t);
    const first = await m.start(member());
    const second = await m.start(member(m.limit(GiB, 2)));
    await expectRoom(second.cuda, GiB);
    await expectRoom(first.cuda, GiB);
  });

  test.for(['20g', 'none', ''])('of a busy group are not raised by a newcomer’s %j', async (text, t) => {
    const m = await machine(t);
    const first = await m.start(member(m.limit(GiB, 2)));
    const { cuda } = await m.start(member(text));
    await expectRoom(cuda, GiB);
    await first.agent.stop();
    await expectRoom(cuda, GiB + m.context);
  });

  test('that are lower than the group’s hold only the processes that bring them', async (t) => {
    const m = await machine(t);
    const first = await m.start(member(m.limit(GiB, 2)));
    const capped = await m.start(member(m.limit(256 * MiB)));
    expect(await total(capped)).toBe(m.limit(256 * MiB));
    await expectRoom(first.cuda, GiB);
    await granted(first.cuda.alloc(512 * MiB));
    await expectRoom(capped.cuda, 256 * MiB);
    await granted(first.cuda.alloc(384 * MiB));
    await expectRoom(capped.cuda, 128 * MiB);
    expectAbout((await capped.cuda.memoryInfo()).free, 128 * MiB);
  });

  test('of processes that race into an idle group end as one limit, never an earlier run’s', async (t) => {
    const m = await machine(t);
    for (let round = 0; round < 30; round++) {
      const base = (round % 2 ? 1024 : 2048) * MiB;
      const limits = [0, 1, 2, 3].map((i) => base + i * 64 * MiB);
      const programs = limits.map((limit) => m.spawn(member(limit)));
      await Promise.all(programs.map(({ cuda }) => cuda.address('cuInit')));
      const seen = await Promise.all(programs.map(total));
      const witness = m.spawn(member());
      const group = await total(witness);
      expect(limits, `round ${round}`).toContain(group);
      expect(seen, `round ${round}`).toEqual(limits.map((own) => Math.min(own, group)));
      await Promise.all([...programs, witness].map(({ agent }) => agent.kill()));
    }
  });
});

describe('set-limit', () => {
  test('reaches running processes, and lasts until unset-limit', async (t) => {
    const m = await machine(t);
    const { cuda } = await m.start(member(m.limit()));
    await m.cli('set-limit', `${m.limit(2 * GiB)}B`, '--group', 'g');
    await expectRoom(cuda, 2 * GiB);
    await m.cli('unset-limit', '--group', 'g');
    await expectRoom(cuda, GiB);
  });

  test('comes before vgpu.conf, which comes before the environment', async (t) => {
    const m = await machine(t);
    const env = { ...underConf(m, 'CUDA_DEVICE_MEMORY_LIMIT=2g\n'), ...limited('5g') };
    const program = await m.start(env);
    const source = async () =>
      JSON.parse(await m.cli('status', '--json', '--group', 'all-users')).groups[0].cards[0]!.memorySource;
    expect([await total(program), await source()]).toEqual([2 * GiB, 'vgpu.conf']);
    await m.cli('set-limit', '3g', '--group', 'all-users');
    expect([await total(program), await source()]).toEqual([3 * GiB, 'set-limit']);
  });

  test.for([undefined, 'team'])('outlives a reboot that empties /dev/shm (group %s)', async (group, t) => {
    const m = await machine(t);
    await m.cli('set-limit', `${m.limit()}B`, ...(group ? ['--group', group] : []));
    rmSync(dirname(m.ledgers()[0]!), { recursive: true });
    await expectRoom((await m.start({ VGPU_GROUP: group })).cuda, GiB);
  });

  test('resizes a busy pod, whose processes go on bringing the old limit', async (t) => {
    const m = await machine(t);
    const { pod, ledger } = inPod(m);
    const running = await m.start(pod);
    await m.cli('set-limit', '3g', '--ledger', ledger);
    expect([await total(running), await total(m.spawn(pod))]).toEqual([3 * GiB, 3 * GiB]);
    expect(await total(m.spawn({ ...pod, CUDA_DEVICE_MEMORY_LIMIT_0: '1g' }))).toBe(GiB);
  });

  test('does not lift a lower limit that a later process brings to an idle group', async (t) => {
    const m = await machine(t);
    await (await m.start(2 * GiB)).agent.stop();
    await m.cli('set-limit', '3g');
    expect(await total(m.spawn(2 * GiB))).toBe(2 * GiB);
  });
});

describe('an SSH login drops the environment, and the limit holds', () => {
  test('under vgpu.conf', async (t) => {
    const m = await machine(t);
    const login = underConf(m, `\uFEFF# saved on Windows\r\nCUDA_DEVICE_MEMORY_LIMIT = ${m.limit(GiB, 2)}\r\n`);
    await m.start(login);
    await expectRoom((await m.start(login)).cuda, GiB);
  });

  test('in a busy HAMi pod', async (t) => {
    const m = await machine(t);
    const { pod, login } = inPod(m);
    await m.start(pod);
    await expectRoom((await m.start(login)).cuda, 2 * GiB - 2 * m.context);
  });
});

describe('vgpu.conf', () => {
  test('names cards by UUID', async (t) => {
    const m = await machine(t);
    const text = `CUDA_DEVICE_MEMORY_LIMIT=3g\nCUDA_DEVICE_MEMORY_LIMIT_${await m.judge.nvml.uuid()}=2g\n`;
    expect(await total(m.spawn(underConf(m, text)))).toBe(2 * GiB);
  });

  test('with a bad line fails initialisation, and says where', async (t) => {
    const m = await machine(t);
    await expectRefusalToStart(m.spawn(underConf(m, '\nCUDA_DEVICE_MEMORY_LIMIT=lots\n')), 'vgpu.conf', 'line 2');
  });
});

test('the group is VGPU_LEDGER, else HAMi’s cache, else VGPU_GROUP, else the default; each has its own quota', async (t) => {
  const m = await machine(t);
  mkdirSync(join(m.home, 'pod'));
  const names: [string, string, RegExp][] = [
    ['VGPU_GROUP', '', /\/default@\w+\.ledger$/],
    ['VGPU_GROUP', 'team', /\/team\.ledger$/],
    ['CUDA_DEVICE_MEMORY_SHARED_CACHE', join(m.home, 'pod', 'x.cache'), /\/pod\/x\.cache\.ledger$/],
    ['VGPU_LEDGER', join(m.home, 'own.ledger'), /\/own\.ledger$/],
  ];
  const env = limited(m.limit());
  for (const [name, value, path] of names) {
    const before = m.ledgers();
    env[name] = value;
    await expectRoom((await m.start(env)).cuda, GiB);
    const made = m.ledgers().filter((ledger) => !before.includes(ledger) && (value || !ledger.includes('/env@')));
    expect(made).toEqual([expect.stringMatching(path)]);
  }
});
