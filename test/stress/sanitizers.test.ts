// The C, but for the interposing of dlsym and exec, under the sanitizers. Any report ends its process.
import { execFile, spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { runChurn } from '../../lib/diagnostics/repro/churn/run';
import { runRtx } from '../../lib/harness/vulkan';
import { limited, MiB, onGpu, simulated } from '../support';
import { lavapipe, workstation } from '../vulkan/support';
import { capped, driverOf, SUBMIT_CALLS, startWork } from '../vulkan/work';
import { expectWalk, seed, twoCards } from './support';

const run = promisify(execFile);
const project = join(packageRoot, 'cuda-shim');
const source = join(project, 'src');

/** Sets up a build, and the tests that every sanitizer runs. Returns where things are. */
function underSanitizers(sanitizers: string, library: string) {
  const folder = join(project, 'build', `sanitize-${sanitizers.split(',')[0]}`);
  const build = join(folder, 'out');
  const runtime = spawnSync('cc', [`-print-file-name=${library}`], { encoding: 'utf8' }).stdout?.trim() ?? '';
  const absent = onGpu ? 'needs the simulator' : runtime.startsWith('/') ? '' : `the compiler has no ${library}`;
  const env = {
    LD_LIBRARY_PATH: join(build, 'simulator'),
    // The preloaded shim comes before the runtime, and interposes nothing of its.
    ASAN_OPTIONS: 'verify_asan_link_order=0',
    TSAN_OPTIONS: 'halt_on_error=1 atexit_sleep_ms=0',
  };

  const paced = { ...env, CUDA_DEVICE_SM_LIMIT: '50', GPU_CORE_UTILIZATION_POLICY: 'force' };

  beforeAll(async () => {
    if (absent) return;
    await run('cmake', ['-S', project, '-B', folder, `-DVGPU_SANITIZE=${sanitizers}`, '-DCMAKE_C_FLAGS=-O1 -g']);
    const targets = ['vgpu', 'simulated-cuda', 'simulated-nvml', 'churn', 'walk'];
    await run('cmake', ['--build', folder, '--parallel', `${availableParallelism()}`, '--target', ...targets]);
  });

  test('the random walk, with its launches paced', async (t) => {
    t.skip(absent !== '', absent);
    await expectWalk(simulated(t, twoCards), { seed, steps: 4000, settles: 3, build, env: paced });
  });

  test('threads that launch on two cards, within the share of each', async (t) => {
    t.skip(absent !== '', absent);
    const m = simulated(t, twoCards);
    const program = join(m.home, 'launchers');
    const flags = ['-g', '-D_GNU_SOURCE', `-fsanitize=${sanitizers}`, '-pthread', '-I', source, '-o', program];
    await run('cc', [...flags, join(__dirname, 'launchers.c'), join(build, 'simulator', 'libcuda.so.1')]);
    const began = performance.now();
    await run(program, { env: m.env({ ...paced, LD_PRELOAD: join(build, 'libvgpu.so') }) });
    const mostNs = 0.65e6 * (performance.now() - began);
    for (const { busyNs } of m.sim.truth().cards) {
      expect(busyNs).toBeGreaterThan(0);
      expect(busyNs).toBeLessThan(mostNs);
    }
  });

  test('churn', async (t) => {
    t.skip(absent !== '', absent);
    const m = simulated(t, twoCards);
    const { failures, granted } = await runChurn({
      env: m.bareEnv({ ...env, LD_LIBRARY_PATH: `${env.LD_LIBRARY_PATH}:${m.sim.env.LD_LIBRARY_PATH}` }),
      shim: join(build, 'libvgpu.so'),
      program: join(build, 'repros', 'churn'),
      seed,
      seconds: 0,
      processes: 6,
    });
    expect(failures).toEqual([]);
    expect(granted).toBeGreaterThan(0);
  });

  return { absent, runtime, shim: join(build, 'libvgpu.so') };
}

describe('under the thread sanitizer', () => {
  underSanitizers('thread', 'libtsan.so');
});

describe('under the address and undefined-behaviour sanitizers', () => {
  const { absent, runtime, shim } = underSanitizers('address,undefined', 'libasan.so');

  test('the Vulkan layer', async (t) => {
    t.skip(absent !== '', absent);
    const { m, driver } = await lavapipe(t);
    const limitBytes = 256 * MiB;
    // Mesa leaks. The scene would find CUDA through dlsym, which this build leaves alone, so it gets none; and
    // for the same reason the hooks are loaded as a layer.
    const preload = { LD_PRELOAD: `${runtime}:${shim}`, ASAN_OPTIONS: 'detect_leaks=0', CUDA_VISIBLE_DEVICES: '' };
    const env = m.env({ ...driver, ...limited(limitBytes), ...preload, XDG_CONFIG_DIRS: dirname(shim) });
    const { result, stderr } = await runRtx('run', { env, limitBytes, seed, rounds: 1 });
    expect(result.verdict, `${result.reason}\n${stderr}`).toBe('pass');
    expect(result.refusals).toBeGreaterThan(0);
  });

  test('paced submissions, on a device group', async (t) => {
    t.skip(absent !== '', absent);
    const preload = {
      LD_PRELOAD: `${runtime}:${shim}`,
      ASAN_OPTIONS: 'detect_leaks=0',
      XDG_CONFIG_DIRS: dirname(shim),
    };
    const program = await startWork(t, workstation(t), { ...capped(90), ...preload }, { grouped: true });
    const [{ work, agent }, driver] = [program, await driverOf(program)];
    for (const call of SUBMIT_CALLS) await work.repeat(1, 'g c1@1 | g c1@3 c1@2 c1@3 | g w0 c1@2 | c1', { call });
    expect(await driver.trace()).toContain('mark@2');
    // More marks than one query pool holds.
    for (let i = 0; i < 200; i++) await work.submit('w1 c2000');
    await work.call('signal', 1);
    await work.repeat(1, 'c1');
    await work.call('close');
    expect(await agent.stop(), program.stderr()).toMatchObject({ code: 0 });
  });

  test('the readers of settings and ledgers, on damaged files', async (t) => {
    t.skip(absent !== '', absent);
    const m = simulated(t, twoCards);
    await m.pair({ VGPU_LEDGER: join(m.home, 'group.ledger') });
    const files = ['settings', 'ledger'].flatMap((part) =>
      readdirSync(join(source, part)).flatMap((file) =>
        /(?<!^loaded)\.c$/.test(file) ? join(source, part, file) : [],
      ),
    );
    const program = join(m.home, 'readers');
    const flags = ['-g', '-D_GNU_SOURCE', '-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-I', source];
    await run('cc', [
      ...flags,
      join(__dirname, 'readers.c'),
      join(source, 'base', 'problem.c'),
      ...files,
      '-o',
      program,
    ]);
    const { stdout } = await run(program, [`${seed}`, m.home]);
    expect(Math.min(...JSON.parse(stdout))).toBeGreaterThan(0);
  });
});
