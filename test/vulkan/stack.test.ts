// The stack on which Isaac Sim crashed under HAMi-core, rebuilt: glibc 2.31, the library alone as HAMi mounts it, a
// launcher that overwrites LD_PRELOAD, a library that interposes as VirtualGL does, and then Vulkan and OptiX's driver
// calls in one process.
import { execFile, spawnSync } from 'node:child_process';
import { chmodSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { parseLine } from '../../lib/harness';
import { rtxArguments } from '../../lib/harness/vulkan';
import { compile, SHARED, scratch, tools } from '../exec/fixtures';
import { MiB, withMounts } from '../support';
import { LOADERS, lavapipe } from './support';

const debian11 = join(tools, 'glibc-2.31');
const sysroot = join(tools, 'release', 'glibc-2.17', 'x86_64-conda-linux-gnu', 'sysroot');
const oldCompiler = join(tools, 'release', 'compilers', 'bin', 'x86_64-conda-linux-gnu-gcc');
const build = join(packageRoot, 'cuda-shim', 'build', 'old-glibc');
const out = join(build, 'out');
const limitBytes = 320 * MiB;

// $folder/root becomes the container: Debian 11's files, the pod's folder, and this machine's build and tools.
const CONTAINER = `root=$folder/root
  cp -a "$DEBIAN/." "$root"
  mkdir -p "$root/dev" "$root/proc" "$root/sys"
  for path in /dev /proc /sys; do mount --rbind "$path" "$root$path"; done
  mount -t tmpfs shm "$root/dev/shm"
  for path in "$TOOLS" "$OUT" "$FIXTURES" "$folder"; do mkdir -p "$root$path"; mount --bind "$path" "$root$path"; done
  mount --bind -o ro "$OUT/libvgpu.so" "$root/usr/local/vgpu/libvgpu.so"
  set -- unshare --root "$root" /usr/bin/env "$@"`;

const LAUNCHERS = {
  'python.sh': '#!/bin/bash\nexport LD_PRELOAD=libm.so.6\n"$@" || exit 1\n',
  vglrun: '#!/bin/dash\nexport LD_PRELOAD="$FAKER:$LD_PRELOAD"\nexec "$@"\n',
  'vglrun-last': '#!/bin/dash\nexport LD_PRELOAD="$LD_PRELOAD:$FAKER"\nexec "$@"\n',
};

const missing = [debian11, sysroot, LOADERS['1.3.239']].find((path) => !existsSync(path));

describe.skipIf(missing || process.arch !== 'x64')("the report's stack", () => {
  beforeAll(async () => {
    const targets = ['vgpu', 'rtx', 'vulkan-on-card', 'simulated-cuda', 'simulated-nvml'];
    await promisify(execFile)('sh', [join(packageRoot, 'scripts', 'release-native.sh'), 'x86_64', build, ...targets]);
  });

  test.for([
    ['/etc/ld.so.preload', '/python.sh /vglrun'],
    ['LD_PRELOAD', '/python.sh /vglrun'],
    ['LD_PRELOAD', '/vglrun /python.sh /vglrun-last'],
  ])('the limit holds when loaded by %s, through %s', async ([loadedBy, launchers], t) => {
    const { m, driver } = await lavapipe(t);
    const root = join(m.home, 'root');
    const pod = join(root, 'usr', 'local', 'vgpu');
    for (const folder of [pod, join(root, 'etc')]) mkdirSync(folder, { recursive: true });
    chmodSync(pod, 0o777);
    writeFileSync(join(pod, 'libvgpu.so'), '');
    for (const [name, text] of Object.entries(LAUNCHERS)) writeFileSync(join(root, name), text, { mode: 0o755 });
    if (loadedBy !== 'LD_PRELOAD') writeFileSync(join(root, loadedBy!), '/usr/local/vgpu/libvgpu.so\n');

    const onCard = join(out, 'simulator', 'vulkan-on-card.json');
    const inside = {
      ...(loadedBy === 'LD_PRELOAD' && { LD_PRELOAD: '/usr/local/vgpu/libvgpu.so' }),
      CUDA_DEVICE_MEMORY_LIMIT_0: `${limitBytes / MiB}m`,
      CUDA_DEVICE_MEMORY_SHARED_CACHE: '/usr/local/vgpu/pod.cache',
      FAKER: compile('exec/fixtures/faker.c', [...SHARED, `--sysroot=${sysroot}`], oldCompiler),
      LD_LIBRARY_PATH: `${join(out, 'simulator')}:${dirname(LOADERS['1.3.239'])}:${dirname(LOADERS.current)}`,
      VGPU_SIM_STATE: m.sim.statePath,
      VGPU_SIM_VULKAN: driver.VGPU_SIM_VULKAN,
      VK_ICD_FILENAMES: onCard,
      MESA_SHADER_CACHE_DIR: join(scratch, 'shaders'), // the first run compiles them for the others
    };
    const run = (...command: string[]) => {
      const variables = Object.entries(inside).map(([name, value]) => `${name}=${value}`);
      const [file, ...args] = [...withMounts(t, m.home, CONTAINER), '-i', ...variables, ...launchers!.split(' ')];
      const env = { PATH: process.env.PATH, DEBIAN: debian11, TOOLS: tools, OUT: out, FIXTURES: scratch };
      return spawnSync(file!, [...args, ...command], { env, encoding: 'utf8' });
    };

    expect(run('/lib/x86_64-linux-gnu/libc.so.6').stdout).toContain('release version 2.31');
    const scene = rtxArguments('run', { limitBytes, rounds: 1, denoiser: 'replay' });
    const { stdout, stderr, status } = run(join(out, 'repros', 'rtx'), ...scene);
    const events = stdout.split('\n').map(parseLine);
    const result = events.find((event) => event?.event === 'result');
    expect({ status, verdict: result?.verdict, reason: result?.reason }, stderr).toEqual({
      status: 0,
      verdict: 'pass',
      reason: '',
    });
    expect(events[0]).toMatchObject({ heapBytes: limitBytes });
    for (const count of ['refusals', 'targets', 'structures', 'shared', 'denoisers'] as const)
      expect(result![count], count).toBeGreaterThan(0);
    // At the limit a small CUDA block is tried and undone, so for that moment each denoiser thread may hold a page more.
    expect(await m.peak()).toBeLessThanOrEqual(limitBytes + 4 * 2 * MiB);
    expect(await m.peak()).toBeGreaterThan(limitBytes - 4 * MiB);
    expect(stderr).toContain('faker: dlopen libvulkan.so.1');
  });

  test("posix_spawn stays glibc 2.31's current one, which does not fall back on the shell", () => {
    const launcher = compile('exec/fixtures/launcher.c', ['-pthread', `--sysroot=${sysroot}`], oldCompiler);
    const script = join(scratch, 'no-first-line');
    writeFileSync(script, 'echo ran\n', { mode: 0o755 });
    const libraries = join(debian11, 'lib', 'x86_64-linux-gnu');
    const args = ['--library-path', libraries, launcher, 'posix_spawn', script];
    const env = { LD_PRELOAD: join(out, 'libvgpu.so'), VGPU_HOME: scratch };
    expect(spawnSync(join(libraries, 'ld-2.31.so'), args, { env, encoding: 'utf8' }).stdout).toBe(
      'Exec format error\n',
    );
  });
});
