// However a program finds the driver's functions, it is limited; and whatever else it looks up is left alone.
import { describe, expect, test } from 'vitest';
import { Cuda, ROUTES, RTLD_DEFAULT, RTLD_NOW } from '../../lib/harness/agent';
import { compile, SHARED } from '../exec/fixtures';
import {
  ALLOCATORS,
  agentPath,
  DRIVERS,
  defaultPool,
  driverEnv,
  expectRoom,
  exportsOf,
  GiB,
  hookedCalls,
  limited,
  locate,
  MiB,
  machine,
  needsPlainProcess,
  OOM,
  type Program,
  place,
  RTLD_GLOBAL,
  RTLD_NEXT,
  shim,
  simulated,
  words,
} from '../support';

test.for(ROUTES)('every allocator is limited when reached by %s', async (route, t) => {
  const m = await machine(t);
  const { cuda } = await m.start(m.limit(), { route });
  for (const allocator of ALLOCATORS) {
    expect((await allocator.take(cuda, 2 * GiB)).status, allocator.name).toBe(OOM);
    await cuda.must('cuDeviceSetMemPool', 0, await defaultPool(cuda));
  }
  expect((await cuda.memoryInfo()).total).toBe(m.limit());
  await expectRoom(cuda, GiB);
});

test('a driver in the global scope, as in a program linked against it, is limited too', async (t) => {
  const { agent } = (await machine(t)).spawn();
  await agent.dlopen('libcuda.so.1', RTLD_NOW | RTLD_GLOBAL);
  await new Cuda(agent, 'link').start();
  expect((await agent.call('cuMemAlloc_v2', words(0), 2 * GiB)).status).toBe(OOM);
  expect((await agent.call('cuMemAlloc_v2', words(0), 512 * MiB)).status).toBe(0);
});

describe.for(DRIVERS)('on %s', (driver) => {
  test.for(['link', 'dlsym'] as const)(
    'each hook, as a process’s first call by %s, answers as the driver',
    async (route, t) => {
      const m = await machine(t);
      const env = driverEnv(t, driver);
      const first = async ({ agent, cuda, nvml }: Program, name: string) => {
        const library = name.startsWith('nvml') ? nvml : cuda;
        // Every argument is zero, but NVIDIA's cuGetProcAddress reads through NULL.
        const args = name.startsWith('cuGetProcAddress') ? ['cuInit', words(0), 12000] : [];
        const status = (await library.address(name)) === 0n ? 'absent' : await library.call(name, ...args);
        return { status, exit: (await agent.stop()).code };
      };
      expect(hookedCalls()).toContain('cuMemAlloc_v2');
      for (const name of hookedCalls()) {
        const programs = [m.bare(env, { route }), m.spawn({ ...env, ...limited(m.limit()) }, { route })];
        const [own, hooked] = await Promise.all(programs.map((program) => first(program, name)));
        // The loader binds a hook even where the driver has no such export. Then it can only fail.
        const orphan = own!.status === 'absent' && route === 'link';
        expect(hooked, name).toEqual(orphan ? { status: expect.toSatisfy(Boolean), exit: 0 } : own);
      }
    },
  );
});

test('dlsym gives the driver’s own pointer for all that is not hooked', async (t) => {
  const m = await machine(t);
  const [program, driver] = [m.spawn(), m.bare()];
  const hooked = new Set(hookedCalls());
  for (const [library, known] of [
    ['cuda', 'cuInit'],
    ['nvml', 'nvmlInit_v2'],
  ] as const) {
    const { file } = await locate(driver.agent, await driver[library].address(known));
    for (const [name, offset] of [...exportsOf(file)].filter(
      ([name]) => /^(cu|nvml)/.test(name) && !name.startsWith('cudbg'),
    )) {
      const found = await locate(program.agent, await program[library].address(name));
      if (hooked.has(name)) expect(found.file, name).toBe(shim);
      else expect(found, name).toEqual({ file, offset });
    }
  }
});

describe('dlsym(RTLD_NEXT)', () => {
  test('gives the same answer twice, as without the shim', async (t) => {
    const m = await machine(t);
    const ask = async ({ agent }: Program) => {
      const places = [];
      for (const name of ['getppid', 'getppid', 'no_such_name', 'no_such_name']) {
        places.push(await place(agent, await agent.dlsym(RTLD_NEXT, name)));
      }
      return places;
    };
    expect(await ask(m.spawn())).toEqual(await ask(m.bare()));
  });

  test.for(['before', 'after'])('works for a second library preloaded %s the shim', async (order, t) => {
    needsPlainProcess(t);
    const m = await machine(t);
    const second = compile('scenarios/second-interposer.c', SHARED);
    const preload = order === 'before' ? [second, shim] : [shim, second];
    const { agent } = m.spawn({ ...limited(m.limit()), LD_PRELOAD: preload.join(':') });
    await agent.dlopen('libcuda.so.1', RTLD_NOW | RTLD_GLOBAL);
    expect((await agent.call('getppid')).status).toBe(-process.pid);

    const next = await locate(agent, (await agent.call('second_next', 'cuMemAlloc_v2')).value);
    expect(next.file).toBe(shim);
    const cuda = new Cuda(agent, 'link');
    await cuda.start();
    await expectRoom(cuda, GiB);
    if (order === 'before') expect((await agent.call('second_allocations')).status).toBe(2);
  });
});

describe('a symbol that the driver lacks stays absent, in silence', () => {
  async function expectAbsent({ agent, stderr }: Program, handle: bigint, name: string) {
    const dlerror = await agent.dlsym(RTLD_DEFAULT, 'dlerror'); // a look-up clears the error
    expect(await agent.dlsym(handle, name), name).toBe(0n);
    expect((await agent.call(dlerror)).value, `dlerror after ${name}`).not.toBe(0n);
    expect(stderr()).toBe('');
  }

  test('with no driver loaded', async (t) => {
    const program = (await machine(t)).spawn();
    for (const name of hookedCalls()) await expectAbsent(program, RTLD_DEFAULT, name);
    await expectAbsent(program, await program.agent.dlopen('libc.so.6'), 'cuMemAlloc_v2');
  });

  test('with an old driver, which is limited all the same', async (t) => {
    const m = simulated(t, { oldDriver: true });
    const program = await m.start();
    const handle = await program.agent.dlopen('libcuda.so.1', RTLD_NOW | RTLD_GLOBAL);
    for (const name of ['cuMemAllocAsync', 'cuGetProcAddress', 'cuGetProcAddress_v2', 'cuDeviceGraphMemTrim']) {
      await expectAbsent(program, handle, name);
      await expectAbsent(program, RTLD_DEFAULT, name);
    }
    await m.tick(program);
    await expectRoom(program.cuda, GiB);
  });

  test('and one that is found leaves no error behind', async (t) => {
    const { agent, cuda } = (await machine(t)).spawn();
    const dlerror = await agent.dlsym(RTLD_DEFAULT, 'dlerror');
    expect(await cuda.address('cuMemAlloc_v2')).not.toBe(0n);
    expect((await agent.call(dlerror)).value).toBe(0n);
  });
});

test.for(['before', 'with'])(
  'a library opened with RTLD_DEEPBIND is limited, with the driver loaded %s it',
  async (when, t) => {
    const m = await machine(t);
    const { agent, cuda } = m.spawn();
    if (when === 'before') await cuda.handle();
    const deepBind = 8;
    const library = await agent.dlopen(`${agentPath}-linked.so`, RTLD_NOW | deepBind);
    const { value: alloc } = await agent.call(await agent.dlsym(library, 'agent_linked'), 'cuMemAlloc_v2');
    await cuda.start();
    expect((await agent.call(alloc, words(0), 2 * GiB)).status).toBe(OOM);
    expect((await agent.call(alloc, words(0), 768 * MiB)).status).toBe(0);
    await expectRoom(cuda, 256 * MiB);
  },
);
