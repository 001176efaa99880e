// Trouble with the shared file ends in a clear message or a recovery: never a signal, and never a lost limit.
import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  container,
  type Env,
  eventually,
  expectRefusalToStart,
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  limited,
  type Machine,
  MiB,
  machine,
  native,
  simulated,
  withMounts,
  wrapper,
} from '../support';

async function idleLedger(m: Machine): Promise<string> {
  await (await m.start()).agent.stop();
  return m.ledgers()[0]!;
}

function setVersion(path: string) {
  const bytes = readFileSync(path);
  bytes.writeUInt32LE(9999, 8);
  writeFileSync(path, bytes);
}

const replaceWith = (make: (path: string) => void) => (path: string) => {
  rmSync(path);
  make(path);
};

describe.for<[string, (path: string) => void]>([
  ['empty', (path) => truncateSync(path, 0)],
  ['short', (path) => truncateSync(path, 4096)],
  ['of another version', setVersion],
  ['another kind of file', (path) => writeFileSync(path, Buffer.alloc(statSync(path).size, 'x'))],
  ['a folder', replaceWith(mkdirSync)],
  ['a symbolic link', replaceWith((path) => symlinkSync(`${path}.elsewhere`, path))],
])('a ledger that is %s', ([, damage]) => {
  test('fails initialisation with a line that names it, until it is removed', async (t) => {
    const m = await machine(t);
    const path = await idleLedger(m);
    damage(path);
    await expectRefusalToStart(m.spawn(), path);
    rmSync(path, { recursive: true });
    await expectRoom((await m.start()).cuda, GiB);
  });
});

test('an unreadable ledger fails initialisation with a line that names it', async (t) => {
  const m = await machine(t);
  const path = await idleLedger(m);
  chmodSync(path, 0);
  const unprivileged = process.getuid!() === 0 ? wrapper(t, 'unshare', '--user') : [];
  const program = m.spawn({ ...limited(m.limit()), VGPU_LEDGER: path }, { wrapper: unprivileged });
  await expectRefusalToStart(program, path, 'Permission denied');
});

describe('where /dev/shm is full', () => {
  const full = 'mount -t tmpfs -o size=64k full "$folder"';

  test('a limit fails initialisation with a line that says so', async (t) => {
    const m = await machine(t);
    const program = m.spawn(
      { ...limited(m.limit()), VGPU_HOME: undefined, HOME: m.home },
      { wrapper: withMounts(t, '/dev/shm', full) },
    );
    await expectRefusalToStart(program, '/dev/shm', 'No space left');
  });

  test('a program with no limit runs', async (t) => {
    const m = await machine(t);
    const { cuda } = await m.start(
      { VGPU_HOME: undefined, HOME: m.home },
      { wrapper: withMounts(t, '/dev/shm', full) },
    );
    await granted(cuda.alloc(2 * GiB));
  });
});

describe('a ledger that is deleted in use', () => {
  test.for(['itself', 'with its folder'])('%s comes back with its limit and every charge', async (how, t) => {
    const m = await machine(t);
    const member = { VGPU_GROUP: 'g' };
    const holders = [await m.start({ ...member, ...limited(m.limit(GiB, 3)) }), await m.start(member)];
    const blocks = [];
    for (const { cuda } of holders) blocks.push(await granted(cuda.alloc(384 * MiB)));
    const path = m.ledgers()[0]!;
    rmSync(how === 'itself' ? path : dirname(path), { recursive: true });
    await eventually(() => existsSync(path)).toBe(true);
    const { cuda } = await m.start(member);
    await expectTrueUse(m, cuda);
    await expectRoom(cuda, 256 * MiB);
    await holders[0]!.cuda.must('cuMemFree_v2', blocks[0]!);
    await expectRoom(cuda, 640 * MiB);
  });

  test('keeps the limit that set-limit gave, though no file saved it', async (t) => {
    const m = await machine(t);
    const path = join(m.home, 'own.ledger');
    await m.cli('set-limit', `${m.limit()}B`, '--ledger', path);
    const program = await m.start({ VGPU_LEDGER: path });
    rmSync(path);
    await eventually(() => existsSync(path)).toBe(true);
    await m.tick(program);
    await expectRoom(program.cuda, GiB);
  });
});

describe('two containers that share /dev/shm', () => {
  test('have a quota each if they name no group', async (t) => {
    const m = await machine(t);
    const first = await m.start(m.limit(), { wrapper: container(t, m) });
    await granted(first.cuda.alloc(768 * MiB));
    await expectRoom((await m.start(m.limit(2 * GiB), { wrapper: container(t, m) })).cuda, 2 * GiB);
    await expectRoom(first.cuda, 256 * MiB);
  });

  test('have one if they name the same', async (t) => {
    const m = await machine(t);
    const env = { ...limited(m.limit(GiB, 2)), VGPU_GROUP: 'both' };
    await granted((await m.start(env, { wrapper: container(t, m) })).cuda.alloc(768 * MiB));
    await expectRoom((await m.start(env, { wrapper: container(t, m) })).cuda, 256 * MiB);
  });
});

test.for(['vgpu.conf', 'HAMi'])('two users with umask 077 have one quota under %s', async (under, t) => {
  const m = simulated(t);
  const users = [1001, 1002].map((id) => [
    ...wrapper(t, 'setpriv', `--reuid=${id}`, `--regid=${id}`, '--clear-groups'),
    ...['sh', '-c', 'umask 077; exec "$@"', 'sh'],
  ]);
  // The checkout may be in a home that they can't enter.
  const folder = join(m.home, 'native');
  cpSync(native, folder, { recursive: true });
  chmodSync(m.home, 0o1777);
  const env: Env = { LD_PRELOAD: join(folder, 'libvgpu.so'), LD_LIBRARY_PATH: join(folder, 'simulator') };
  if (under === 'HAMi') {
    chmodSync(folder, 0o777);
    Object.assign(env, limited(m.limit(GiB, 2)), { CUDA_DEVICE_MEMORY_SHARED_CACHE: join(folder, 'x.cache') });
  } else {
    writeFileSync(join(folder, 'vgpu.conf'), `CUDA_DEVICE_MEMORY_LIMIT=${m.limit(GiB, 2)}\n`);
  }
  const start = (user: number) => m.start(env, { wrapper: users[user], program: join(folder, 'repros', 'agent') });
  const first = await start(0);
  await granted(first.cuda.alloc(768 * MiB));
  const second = await start(1);
  await expectRoom(second.cuda, 256 * MiB);
  await first.agent.kill();
  await expectRoom(second.cuda, GiB + m.context);
});

test('a user’s own ledger is private', async (t) => {
  expect(statSync(await idleLedger(await machine(t))).mode & 0o077).toBe(0);
});
