// A job's children keep its limit while npm has moved the package away.
import {
  chmodSync,
  chownSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  utimesSync,
} from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { nativeRoot, packageRoot, shimPath } from '../../lib/core/paths';
import { environmentOf, expectMost, started } from '../nesting/support';
import { UIDS, type User, Workstation } from '../nesting/workstation';
import { GiB } from '../support';
import { write } from './helpers';

async function withPackage(t: TestContext) {
  const w = await Workstation.boot(t);
  const root = w.path('node_modules', 'vgpu-ctl');
  const native = ['libvgpu.so', 'vgpu-launch'].map((name) => relative(packageRoot, join(nativeRoot, name)));
  for (const part of ['bin', 'dist/cli', 'package.json', 'build/Release/vgpu.node', ...native])
    cpSync(join(packageRoot, part), join(root, part), { recursive: true });
  symlinkSync(w.path('package', 'node_modules'), join(root, 'node_modules'));
  mkdirSync(w.path('cache'), 0o755);
  expect((await w.execute('root', ['mount', '-n', '--bind', w.path('cache'), '/var/cache'])).code).toBe(0);
  const run = `${root}/bin/vgpu-ctl run --memory 2GiB --`;
  return {
    w,
    run,
    start: (user: User, env = {}) => started(w.spawn(user, { under: run, env })),
    uninstall: () => renameSync(root, `${root}.gone`),
  };
}

test.for([
  ['first', 'first'],
  ['root', 'second'],
] as const)('a child that no hook starts is limited, in a job of %s’s as %s', async ([user, childUser], t) => {
  const { w, start, uninstall } = await withPackage(t);
  const job = await start(user);
  uninstall();
  await expectMost(w.m, [await w.start(childUser, { env: environmentOf(job) })], 2 * GiB);
});

test('whichever of the two files goes, a child loads the other', async (t) => {
  const { w, run, start, uninstall } = await withPackage(t);
  const library = environmentOf(await start('first')).LD_PRELOAD!;
  const children = [];
  for (const [env, gone] of [
    [{}, library],
    [{ VGPU_HOME: w.home('first') }, w.path('node_modules', 'vgpu-ctl', relative(packageRoot, shimPath))],
  ] as const) {
    const script = `until [ ! -e ${gone} ]; do sleep 0.02; done; exec "$0"`;
    const child = w.spawn('first', { under: [...run.split(' '), 'sh', '-c', `echo ready >&2; ${script}`], env });
    await expect.poll(child.stderr, { timeout: 60_000 }).toContain('ready');
    gone === library ? rmSync(library) : uninstall();
    await started(child);
    expect(await child.cuda.totalMemory()).toBe(2 * GiB);
    children.push(child);
  }
  expect(environmentOf(children[0]!).LD_PRELOAD).not.toContain(library);
});

test('a home that is mounted noexec is not used', async (t) => {
  const { w, start } = await withPackage(t);
  const home = w.home('first');
  expect((await w.execute('root', ['mount', '-n', '--bind', '-o', 'noexec', home, home])).code).toBe(0);
  await expectMost(w.m, [await start('first')], 2 * GiB);
});

test.for([
  ['belongs to another user', UIDS.second, 0o777],
  ['is open to other users', UIDS.first, 0o777],
] as const)('a cache that %s is not used', async ([, owner, mode], t) => {
  const { w, start } = await withPackage(t);
  const cache = join(w.home('first'), '.cache');
  mkdirSync(cache);
  chmodSync(cache, mode);
  chownSync(cache, owner, owner);
  const job = await start('first');
  expect(Object.values(environmentOf(job)).join()).not.toContain(cache);
  expect(readdirSync(cache)).toEqual([]);
  await expectMost(w.m, [job], 2 * GiB);
});

test('a copy whose folder is open to other users is passed by', async (t) => {
  const { start } = await withPackage(t);
  const folderOfCopy = async () => dirname(environmentOf(await start('first')).LD_PRELOAD!);
  const open = await folderOfCopy();
  chmodSync(open, 0o1777);
  expect(await folderOfCopy()).toBe(open.replace(/0$/, '1'));
});

test('first runs that come at once load one file, which none of them replaces', async (t) => {
  const { start } = await withPackage(t);
  const jobs = await Promise.all([1, 2, 3, 4].map(() => start('first')));
  const copy = environmentOf(jobs[0]!).LD_PRELOAD!;
  for (const { agent } of jobs) expect(readFileSync(`/proc/${agent.pid}/maps`, 'utf8')).toContain(`${copy}\n`);
  expect(readdirSync(join(copy, '..', '..'))).toHaveLength(1);
});

test('with a full disk the job is limited, and no part of a copy stays', async (t) => {
  const { w, start } = await withPackage(t);
  const home = w.home('first');
  const options = `size=16k,mode=700,uid=${UIDS.first}`;
  expect((await w.execute('root', ['mount', '-n', '-t', 'tmpfs', '-o', options, 'none', home])).code).toBe(0);
  await expectMost(w.m, [await start('first')], 2 * GiB);
  expect(await w.execute('first', ['ls', '-A', `${home}/.cache/vgpu`])).toMatchObject({ code: 0, stdout: '' });
});

test('a new copy takes away the old ones that nobody has loaded', async (t) => {
  const { w, start } = await withPackage(t);
  const loaded = dirname(environmentOf(await start('root')).LD_PRELOAD!).replace('/var/cache', w.path('cache'));
  const [old, recent] = ['1-0', '2-0'].map((name) => dirname(write(join(loaded, '..', name, 'libvgpu.so'), '')));
  for (const folder of [loaded, old!]) utimesSync(folder, 0, 0);
  write(
    w.path('node_modules', 'vgpu-ctl', relative(packageRoot, shimPath)),
    Buffer.concat([readFileSync(shimPath), Buffer.alloc(1)]),
  );
  await start('root');
  expect([loaded, old!, recent!].map(existsSync)).toEqual([true, false, true]);
  expect(readdirSync(dirname(loaded))).toHaveLength(3);
});
