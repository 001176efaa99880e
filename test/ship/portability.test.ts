// The released binaries under glibc 2.17 and 2.28's own loaders, and on aarch64 under qemu-user.
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { Agent } from '../../lib/harness/agent';
import { exportsOf, readelf, simulated } from '../support';
import { canPack, installRelease, sysroot, toolchain } from './support/release';
import { attempt, has, run, SLOW, scratch } from './support/tools';

const newFolder = scratch();
// The static emulator, because a dynamic one would itself try to preload the aarch64 shim.
const QEMU = 'qemu-aarch64-static';
const MUSL = '/lib/ld-musl-x86_64.so.1';
const GLIBC_OWN = /^(lib(c|dl|m|pthread|rt)\.so\.\d|ld-linux-.*)$/;

const files = (folder: string) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .filter((name) => statSync(join(folder, name)).isFile())
    .sort();

async function glibcNeeded(path: string): Promise<number> {
  const versions = (await run(['readelf', '--version-info', path])).matchAll(/Name: GLIBC_2\.(\d+)/g);
  return Math.max(0, ...[...versions].map((match) => Number(match[1])));
}

async function glibcLoaded(native: string, prefix: string[] = []): Promise<string> {
  const agent = new Agent({ program: join(native, 'repros/agent'), prefix });
  const version = await agent.text((await agent.call('gnu_get_libc_version')).value);
  await agent.stop();
  return version;
}

/** A copy of a prebuild whose agent runs on glibc 2.17's loader and libraries. Some scenarios run it as other users. */
async function onOldGlibc(prebuild: string, machine: 'x86_64' | 'aarch64'): Promise<string> {
  const [native, glibc] = [newFolder(), newFolder()];
  await run(['cp', '-R', `${prebuild}/.`, native]);
  await run(['cp', '-R', `${sysroot('2.17', machine)}/lib64/.`, glibc]);
  await run(['chmod', '-R', 'a+rX', native, glibc]);
  await run(['patchelf', '--set-interpreter', join(glibc, 'ld-2.17.so'), join(native, 'repros/agent')]);
  await run(['patchelf', '--force-rpath', '--set-rpath', glibc, join(native, 'repros/agent')]);
  return native;
}

/** Runs the scenario suite on other binaries, or the tests that `chosen` picks. */
async function expectScenariosToPass(
  env: NodeJS.ProcessEnv,
  // Those in real time always run the checkout's own workload.
  chosen = ['test/scenarios', '--testNamePattern=^(?!in real time)'],
  leastShare = 0.75,
): Promise<void> {
  const report = join(newFolder(), 'report.json');
  const vitest = [join(packageRoot, 'node_modules/.bin/vitest'), 'run', '--maxWorkers=1', ...chosen];
  const { status, stdout, stderr } = await attempt(
    [...vitest, '--reporter=dot', '--reporter=json', `--outputFile=${report}`],
    { cwd: packageRoot, env },
  );
  expect(status, stdout + stderr).toBe(0);
  const { numPassedTests, numTotalTests } = JSON.parse(readFileSync(report, 'utf8'));
  expect(numPassedTests / numTotalTests, 'the share of tests that were not skipped').toBeGreaterThan(leastShare);
}

describe.skipIf(!canPack || process.arch !== 'x64')('the prebuilds', { timeout: SLOW }, () => {
  let installed: string;
  const prebuild = (arch: string) => join(installed, 'prebuilds', `linux-${arch}`);

  beforeAll(async () => {
    installed = await installRelease(newFolder());
  }, SLOW);

  test.for([
    ['x64', 'X86-64'],
    ['arm64', 'AArch64'],
  ])('for %s need only glibc 2.17, or 2.28 for the addon', async ([arch, machine]) => {
    const names = files(prebuild(arch!));
    expect(names).toEqual(files(prebuild('x64')));
    expect(names).toEqual(expect.arrayContaining(['libvgpu.so', 'vgpu-ctl.node', 'simulator/libcuda.so.1']));
    for (const name of names.filter((file) => !file.endsWith('.json'))) {
      const path = join(prebuild(arch!), name);
      const headers = await run(['readelf', '--file-header', '--dynamic', path]);
      expect(headers, name).toContain(machine);
      expect(headers, `${name} searches a folder of the machine that built it`).not.toMatch(/r(un)?path: \[(.*:)?\//);
      expect(await glibcNeeded(path), name).toBeLessThanOrEqual(name.endsWith('.node') ? 28 : 17);
      if (name !== 'libvgpu.so' && name !== 'vgpu-ctl.node') continue;
      for (const [, library] of headers.matchAll(/Shared library: \[(.*)\]/g)) expect(library).toMatch(GLIBC_OWN);
    }
  });

  test.skipIf(!existsSync(MUSL)).for(['x64', 'arm64'])(
    'have a shim for %s that needs nothing that musl lacks',
    (arch) => {
      const imports = readelf('--dyn-syms', join(prebuild(arch), 'libvgpu.so')).match(/(?<=GLOBAL +\w+ +UND )\w+/g)!;
      const offered = exportsOf(MUSL);
      expect(imports).toContain('mmap');
      expect(imports.filter((name) => !offered.has(name))).toEqual([]);
    },
  );

  test.skipIf(!has('patchelf'))('pass the scenarios under glibc 2.17', async () => {
    const native = await onOldGlibc(prebuild('x64'), 'x86_64');
    expect(await glibcLoaded(native)).toBe('2.17');

    // A scenario compiles a library of its own, which that loader must be able to load.
    const compiler = join(toolchain, 'compilers/bin/x86_64-conda-linux-gnu-gcc');
    const script = `#!/bin/sh\nexec '${compiler}' --sysroot='${sysroot('2.17', 'x86_64')}' "$@"\n`;
    const bin = newFolder();
    writeFileSync(join(bin, 'cc'), script, { mode: 0o755 });
    await expectScenariosToPass({ VGPU_TEST_NATIVE: native, PATH: `${bin}:${process.env.PATH}` });
  });

  // Of the three ways to load the shim, this one takes it from VGPU_TEST_NATIVE and needs no other build.
  test('pass the matrix of programs, musl and the sanitizers among them', async () => {
    const chosen = ['test/matrix/programs', '--testNamePattern=by LD_PRELOAD'];
    await expectScenariosToPass({ VGPU_TEST_NATIVE: prebuild('x64') }, chosen, 0.3);
  });

  test('set and read a limit through the addon under glibc 2.28', async (t) => {
    t.skip((await glibcNeeded(process.execPath)) > 28, 'this Node needs a newer glibc itself');
    const libraries = join(sysroot('2.28', 'x86_64'), 'lib64');
    const search = `${libraries}:${join(toolchain, 'compilers/lib')}`; // the second has libstdc++, for Node
    const node = [join(libraries, 'ld-2.28.so'), '--library-path', search, process.execPath];
    expect(await run([...node, '-p', 'process.report.getReport().header.glibcVersionRuntime'])).toBe('2.28\n');

    const env = { VGPU_HOME: simulated(t).home };
    const cli = (...args: string[]) => run([...node, join(installed, 'dist/cli/main.js'), ...args], { env });
    await cli('set-limit', '3GiB', '--simulate');
    const { groups } = JSON.parse(await cli('status', '--simulate', '--json'));
    expect(groups).toMatchObject([{ cards: [{ memoryLimitBytes: 3 * 2 ** 30 }] }]);
  });

  test.skipIf(!has('patchelf', QEMU))('pass the scenarios on aarch64, with glibc 2.17', async () => {
    const native = await onOldGlibc(prebuild('arm64'), 'aarch64');
    expect(await glibcLoaded(native, [QEMU])).toBe('2.17');
    await expectScenariosToPass({ VGPU_TEST_NATIVE: native, VGPU_TEST_PREFIX: QEMU });
  });
});
