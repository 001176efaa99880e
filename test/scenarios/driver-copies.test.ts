// Stubs and other copies of the driver's libraries, and tools that wrap dlsym, in any order: the copy that works is used,
// and is limited.
import { copyFileSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { Cuda, Nvml, OUT, type Route, RTLD_DEFAULT, RTLD_NOW } from '../../lib/harness/agent';
import { compile, SHARED } from '../exec/fixtures';
import {
  DRIVERS,
  driverEnv,
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  limited,
  loadBallast,
  type Machine,
  MiB,
  native,
  needsPlainProcess,
  onGpu,
  type Program,
  RTLD_GLOBAL,
  realDriverDir,
  shim,
  simulated,
} from '../support';

const [CUDA, NVML] = ['libcuda.so.1', 'libnvidia-ml.so.1'];
const [STUB_LIBRARY, NO_DEVICE, DRIVER_NOT_LOADED, NOT_PERMITTED] = [34, 100, 9, 800];

const working = (name: string) => join(native, 'simulator', name);

function stub(t: TestContext, name: string): string {
  t.skip(onGpu, 'needs the simulator');
  needsPlainProcess(t);
  const flags = [`-I${join(packageRoot, 'cuda-shim/src')}`, `-Wl,-soname,${name}`, name === NVML ? '-DNVML' : '-DCUDA'];
  return compile('scenarios/stub-driver.c', [...SHARED, ...flags, '-Wl,--hash-style=sysv']);
}

function copyOf(m: Machine, file: string, name: string): string {
  const path = join(mkdtempSync(join(m.home, 'copy-')), name);
  copyFileSync(file, path);
  return path;
}

/** The library's calls, through a handle on this file. */
async function opened<T extends Cuda | Nvml>({ agent }: Program, library: T, file: string): Promise<T> {
  const handle = await agent.dlopen(file);
  library.handle = async () => handle;
  return library;
}

const cudaAt = (program: Program, file: string, route: Route = 'dlsym') =>
  opened(program, new Cuda(program.agent, route), file);
const nvmlAt = (program: Program, file: string) => opened(program, new Nvml(program.agent, 'dlsym'), file);
const close = async ({ agent }: Program, library: Cuda | Nvml) => agent.call('dlclose', await library.handle());

describe.for(['a stub', 'NVIDIA’s compatibility build, with no GPU'])('%s fails cuInit', (kind) => {
  function failing(t: TestContext): { file: string; status: number } {
    if (kind === 'a stub') return { file: stub(t, CUDA), status: STUB_LIBRARY };
    driverEnv(t, DRIVERS[1]);
    return { file: join(realDriverDir, CUDA), status: NO_DEVICE };
  }

  // NVIDIA's keeps itself loaded, and so keeps its name, with or without the shim.
  const byName = [
    ['closed', 'its name', 'link'],
    ['closed', 'its name', 'dlsym'],
  ] as const;

  test.for([
    ...(kind === 'a stub' ? byName : []),
    ['closed', 'path', 'cuGetProcAddress_v2'],
    ['left open', 'path', 'dlsym'],
    ['left open', 'path', 'through-itself'],
  ] as const)('and is %s; the driver, opened by %s, is limited through %s', async ([end, by, route], t) => {
    const { file, status } = failing(t);
    const m = simulated(t);
    const program = m.spawn();
    const dead = await cudaAt(program, file);
    expect(await dead.call('cuInit', 0)).toBe(status);
    if (end === 'closed') await close(program, dead);
    const cuda = await cudaAt(program, by === 'path' ? working(CUDA) : CUDA, route);
    await cuda.start();
    if (end === 'left open') expect(await dead.call('cuInit', 0)).toBe(status);
    await expectRoom(cuda, GiB);
    await expectTrueUse(m, cuda);
  });

  test('after the driver has started, which stays limited', async (t) => {
    const { file, status } = failing(t);
    const program = await simulated(t).start();
    const dead = await cudaAt(program, file);
    expect(await dead.call('cuInit', 0)).toBe(status);
    expect((await dead.alloc(MiB)).status).not.toBe(0);
    await close(program, dead);
    await expectRoom(program.cuda, GiB);
  });
});

test('a search of the global scope finds the driver there, and not an earlier stub outside it', async (t) => {
  const program = simulated(t).spawn();
  await cudaAt(program, stub(t, CUDA));
  await program.agent.dlopen(working(CUDA), RTLD_NOW | RTLD_GLOBAL);
  program.cuda.handle = async () => RTLD_DEFAULT;
  await program.cuda.start();
  await expectRoom(program.cuda, GiB);
});

test('any number of stubs may be tried, one after another', async (t) => {
  const m = simulated(t);
  const program = m.spawn();
  for (let i = 0; i < 12; i++) {
    const dead = await cudaAt(program, copyOf(m, stub(t, CUDA), 'libcuda.so'));
    expect(await dead.call('cuInit', 0)).toBe(STUB_LIBRARY);
    await close(program, dead);
  }
  await program.cuda.start();
  await expectRoom(program.cuda, GiB);
});

describe('two copies that both work', () => {
  async function both(t: TestContext) {
    needsPlainProcess(t);
    const m = simulated(t);
    const program = m.spawn();
    const copies = [await cudaAt(program, CUDA), await cudaAt(program, copyOf(m, working(CUDA), 'libcuda.so.590.48'))];
    for (const cuda of copies) await cuda.must('cuInit', 0);
    for (const cuda of copies) expect(await cuda.totalMemory()).toBe(m.limit());
    return { program, copies };
  }

  test.for([0, 1])('copy %i is limited, and so is the other once that has no context', async (first, t) => {
    const { copies } = await both(t);
    for (const cuda of [copies[first]!, copies[1 - first]!]) {
      await cuda.start();
      await expectRoom(cuda, GiB);
      await cuda.must('cuDevicePrimaryCtxRelease_v2', 0);
    }
  });

  test('a context in both at once is refused, with the reason', async (t) => {
    const { program, copies } = await both(t);
    await copies[0]!.start();
    expect((await copies[1]!.attempt('cuDevicePrimaryCtxRetain', OUT, 0)).status).toBe(NOT_PERMITTED);
    expect(program.stderr()).toContain('two copies of libcuda.so.1');
    await expectRoom(copies[0]!, GiB);
  });
});

describe('NVML', () => {
  test.for([
    ['closed', NVML],
    ['closed', working(NVML)],
    ['left open', working(NVML)],
  ] as const)('after a stub that is %s, %s shows the limit, and measures unseen memory', async ([end, file], t) => {
    const m = simulated(t);
    const program = m.spawn();
    const dead = await nvmlAt(program, stub(t, NVML));
    expect(await dead.call('nvmlInit_v2')).toBe(DRIVER_NOT_LOADED);
    expect(await dead.call('nvmlDeviceGetMemoryInfo', 0, Buffer.alloc(24))).toBe(DRIVER_NOT_LOADED);
    if (end === 'closed') await close(program, dead);
    expect((await (await nvmlAt(program, file)).memory()).total).toBe(m.limit());
    await program.cuda.start();
    await loadBallast(program, 128 * MiB);
    await expectTrueUse(m, program.cuda);
  });

  test.for(['before', 'after'])(
    'a second copy, opened %s the shim has used the first, shows the limit',
    async (when, t) => {
      needsPlainProcess(t);
      const m = simulated(t);
      const program = m.spawn();
      await (when === 'after' ? program.cuda.start() : program.nvml.handle());
      const second = await nvmlAt(program, copyOf(m, working(NVML), NVML));
      expect((await second.memory()).total).toBe(m.limit());
      await program.cuda.start();
      await granted(program.cuda.alloc(256 * MiB));
      for (const nvml of [second, program.nvml]) expect((await nvml.memory()).free).toBe(768 * MiB);
    },
  );
});

describe.for(['before', 'after'])('preloaded %s the shim', (order) => {
  const beside = (m: Machine, other: string) => ({
    ...limited(m.limit()),
    LD_PRELOAD: (order === 'before' ? [other, shim] : [shim, other]).join(':'),
  });

  test.for(['dlsym', 'through-itself'] as const)(
    'a tool that takes glibc’s dlsym works, and %s is limited',
    async (route, t) => {
      needsPlainProcess(t);
      const m = simulated(t);
      const { agent, cuda, nvml } = await m.start(beside(m, compile('scenarios/dlsym-wrapper.c', SHARED)), { route });
      expect((await agent.call('overlay')).status).toBe(42);
      expect((await nvml.memory()).total).toBe(m.limit());
      await expectRoom(cuda, GiB);
    },
  );

  test('a second shim counts nothing twice', async (t) => {
    needsPlainProcess(t);
    const m = simulated(t);
    const { cuda } = await m.start(beside(m, m.install().env.LD_PRELOAD!));
    await expectRoom(cuda, GiB);
  });
});
