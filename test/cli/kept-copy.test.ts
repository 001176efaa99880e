// A job's children keep its limit while npm has moved the package away.
import {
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
import { type User, Workstation } from '../nesting/workstation';
import { GiB } from '../support';
import { write } from './helpers';

async function withPackage(t: TestContext) {
  const w = await Workstation.boot(t);
  const root = w.path('node_modules', 'vgpu-ctl');
  const native = ['libvgpu.so', 'vgpu-launch'].map((name) => relative(packageRoot, join(nativeRoot, name)));
  for (const part of ['bin', 'dist/cli', 'package.json', 'build/Release/vgpu.node', ...native])
    cpSync(join(packageRoot, part), join(root, part), { recursive: true });
  symlinkSync(w.path('package', 'node_modules'), join(root, 'node_modules'));
  mkdirSync(w.path('cache'));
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
