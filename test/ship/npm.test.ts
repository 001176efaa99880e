// The package as users get it: a packed file with nothing to compile, and a git URL that compiles.
import { existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { beforeAll, describe, expect, type TestContext, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { expectRoom, GiB, simulated } from '../support';
import { canPack, inGitCheckout, installRelease, npmInstall, tarball } from './support/release';
import { attempt, run, SLOW, scratch } from './support/tools';

const newFolder = scratch();

/** A PATH with Node, a shell and a few utilities: no compiler, make, CMake or Python. */
async function pathWithoutCompiler(): Promise<string> {
  const folder = newFolder();
  const programs = await run(['which', 'npm', 'sh', 'env', 'readlink', 'dirname', 'mktemp', 'rm', 'cat']);
  for (const program of [process.execPath, ...programs.trim().split('\n')]) {
    symlinkSync(program, join(folder, basename(program)));
  }
  return folder;
}

/** Sets a limit, runs a CUDA program under it, and reads the status: all through the installed command. */
async function expectMainJob(t: TestContext, command: string, native: string, PATH = process.env.PATH): Promise<void> {
  const m = simulated(t);
  const env = m.bareEnv({ PATH, LD_LIBRARY_PATH: join(native, 'simulator') });
  const cli = (...args: string[]) => run([command, ...args], { env, cwd: m.home });
  expect(await cli('path')).toBe(`${join(native, 'libvgpu.so')}\n`);
  await cli('set-limit', '2GiB');

  const { cuda } = m.bare(env, { wrapper: [command, 'run', '--'], program: join(native, 'repros/agent') });
  await cuda.start();
  await expectRoom(cuda, 2 * GiB - m.context);
  expect(await m.peak()).toBe(2 * GiB);
  const { groups } = JSON.parse(await cli('status', '--json'));
  expect(groups).toMatchObject([{ cards: [{ memoryLimitBytes: 2 * GiB, peakBytes: 2 * GiB, refusals: 1 }] }]);
}

describe.skipIf(!canPack)('the packed package', { timeout: SLOW }, () => {
  let project: string;
  let installed: string;
  const prebuild = (root: string) => join(root, 'prebuilds', `linux-${process.arch}`);

  beforeAll(async () => {
    project = newFolder();
    installed = await installRelease(project);
  }, SLOW);

  test('runs the main job with --ignore-scripts and no compiler', async (t) => {
    const PATH = await pathWithoutCompiler();
    await expectMainJob(t, join(project, 'node_modules/.bin/vgpu-ctl'), prebuild(installed), PATH);
  });

  test('adds only packages that its code loads, and theirs', async () => {
    const { dependencies, optionalDependencies, peerDependencies } = JSON.parse(
      readFileSync(join(installed, 'package.json'), 'utf8'),
    );
    const names = Object.keys({ ...dependencies, ...optionalDependencies, ...peerDependencies });
    expect(names).toContain('commander');
    for (const name of names) await run(['grep', '-rqE', '--include=*.js', `["']${name}["']`, join(installed, 'dist')]);
    expect(readdirSync(join(project, 'node_modules'))).not.toContain('cmake-js');
  });

  test('compiles nothing when installed globally, with its scripts', async (t) => {
    const [prefix, PATH] = [newFolder(), await pathWithoutCompiler()];
    const install = ['npm', 'install', '--global', '--prefix', prefix, '--prefer-offline', await tarball()];
    await run(install, { cwd: prefix, env: { PATH } });
    await expectMainJob(t, join(prefix, 'bin/vgpu-ctl'), prebuild(join(prefix, 'lib/node_modules/vgpu-ctl')), PATH);
  });

  test('has what every command loads, and the demonstration that a release is tried with', async (t) => {
    const env = { VGPU_HOME: simulated(t).home };
    const command = join(installed, 'bin/vgpu-ctl');
    expect(await run([command, '--help'], { env })).toMatch(/\binstall\b/); // the help loads every command
    await run([process.execPath, join(installed, 'dist/cli/demo.js')], { env });
    await run([command, 'repro', 'optix', '--simulate'], { env });
  });

  test('brings its API and types, to CommonJS and to ES modules', async (t) => {
    const source = `import { install, VgpuError } from 'vgpu-ctl';
      const library: string = install('vgpu', { memory: '1GiB' }).library;
      // @ts-expect-error: the types are real ones
      const wrong: number = new VgpuError('USAGE', '').code;
      console.log(library, wrong);`;
    for (const name of ['user.cts', 'user.mts']) writeFileSync(join(project, name), source);
    const types = ['--types', 'node', '--typeRoots', join(packageRoot, 'node_modules/@types')];
    const tsc = [join(packageRoot, 'node_modules/.bin/tsc'), '--strict', '--module', 'nodenext', ...types];
    await run([...tsc, 'user.cts', 'user.mts'], { cwd: project });
    for (const name of ['user.cjs', 'user.mjs']) {
      const output = await run([process.execPath, name], { cwd: project, env: { VGPU_HOME: simulated(t).home } });
      expect(output).toBe(`${join(project, 'vgpu/libvgpu.so')} USAGE\n`);
    }
  });

  test('holds no build folder, test or trace of the machine that made it', async () => {
    const names = await run(['tar', '-tzf', await tarball()]);
    expect(names).toContain('package/deploy/hami/vgpu-init.sh');
    expect(names).not.toMatch(/\/(build|node_modules)\/|^package\/test\/|tsbuildinfo/m);
    expect((await attempt(['grep', '-rlaE', '/tmp/tmp\\.|/release/compilers', installed])).stdout).toBe('');
  });
});

test("what the manual's image builds leave in deploy/ is not packed", async () => {
  const copy = newFolder();
  await run(['cp', '-R', 'package.json', 'deploy', copy], { cwd: packageRoot });
  const leave = `npm pkg delete scripts && cd deploy && mkdir -p cli/node_modules/left hami/vgpu
    touch cli/node_modules/left/index.js cli/package.json hami/vgpu/libvgpu.so`;
  await run(['sh', '-ec', leave], { cwd: copy });
  const names = await run(['npm', 'pack', '--dry-run', '--json'], { cwd: copy });
  expect(names).toContain('deploy/cli/Containerfile');
  expect(names).not.toMatch(/node_modules|cli\/package|hami\/vgpu\//);
});

test('the lock file names no registry, so it installs from whichever the user has', () => {
  expect(readFileSync(join(packageRoot, 'package-lock.json'), 'utf8')).not.toContain('"resolved"');
});

describe.skipIf(!inGitCheckout)('a git URL', { timeout: SLOW }, () => {
  let repository: string;

  beforeAll(async () => {
    repository = newFolder();
    const commit = `git ls-files -z --cached --others --exclude-standard |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$0"
      cd "$0" && git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test`;
    await run(['sh', '-ec', commit, repository], { cwd: packageRoot });
  });

  test('builds when it is installed, and runs the main job', async (t) => {
    const project = newFolder();
    const installed = await npmInstall(project, `git+file://${repository}`);
    for (const absent of ['prebuilds', '.build-tools', '../cmake-js', '../node-addon-api'])
      expect(existsSync(join(installed, absent)), absent).toBe(false);
    await expectMainJob(t, join(project, 'node_modules/.bin/vgpu-ctl'), join(installed, 'cuda-shim/build/out'));
  });

  test('names the tools that are missing', async () => {
    const env = { PATH: await pathWithoutCompiler(), CC: undefined, CXX: undefined };
    const { status, stderr } = await attempt(['npm', 'run', 'install'], { cwd: repository, env });
    expect(status).toBe(1);
    expect(stderr).toContain('needs: cmake, make, python3, cc, c++.');
  });
});
