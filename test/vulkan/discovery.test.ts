// The hooks stand before the driver, wherever the library is and whatever a program does to its own process.
import { execFileSync, spawnSync } from 'node:child_process';
import { copyFileSync, cpSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import type { Agent } from '../../lib/harness/agent';
import { compile, SHARED } from '../exec/fixtures';
import { type Env, GiB, limited, MiB, native, shim } from '../support';
import {
  BOTH_LOADERS,
  DEVICE,
  LOADERS,
  OUT_OF_DEVICE_MEMORY,
  type Rig,
  type StartOptions,
  startVulkan,
  workstation,
  workstationDriver,
} from './support';

/** Under a limit of 1 GiB, by the card's own figure. */
async function expectLimited(t: TestContext, rig: Rig, env: Env, options?: StartOptions) {
  const program = await startVulkan(t, rig, { ...limited(GiB), ...env }, options);
  expect((await program.vulkan.heaps())[0]!.size).toBe(GiB);
  await program.vulkan.open();
  await program.vulkan.expectRoom(GiB - DEVICE);
  expect(await rig.m.peak()).toBe(GiB);
  return program;
}

const RLIMIT_FSIZE = 1;
const RTLD_DEEPBIND = 8;
const SYS_CLOSE_RANGE = 436;

describe.for(BOTH_LOADERS)('with loader %s', (loader) => {
  test('the library works alone, under any name, and where nothing can be written for it', async (t) => {
    const rig = workstation(t);
    const { folder } = rig.m.install();
    const LD_PRELOAD = join(folder, 'quo"ted\\é.so.1');
    renameSync(join(folder, 'libvgpu.so'), LD_PRELOAD);
    const nowhere = { VGPU_HOME: '/dev/null', TMPDIR: '/dev/null', VGPU_LEDGER: join(rig.m.home, 'ledger') };
    await expectLimited(t, rig, { LD_PRELOAD, ...nowhere }, { loader });
  });

  test('no variable that it starts with hides the hooks', async (t) => {
    const env = { XDG_DATA_DIRS: '', VK_IMPLICIT_LAYER_PATH: '/nowhere', VK_LOADER_LAYERS_DISABLE: '~all~' };
    await expectLimited(t, workstation(t), env, { loader });
  });

  const sets = (name: string, value: string) => (agent: Agent) => agent.call('setenv', name, value, 1);
  const changes: Record<string, (agent: Agent, rig: Rig, folder: string) => Promise<unknown>> = {
    'disables every layer': sets('VK_LOADER_LAYERS_DISABLE', '~all~'),
    'replaces XDG_DATA_DIRS': sets('XDG_DATA_DIRS', '/nowhere'),
    'sets VK_IMPLICIT_LAYER_PATH': sets('VK_IMPLICIT_LAYER_PATH', '/nowhere'),
    'sets VGPU_DISABLE_VULKAN': sets('VGPU_DISABLE_VULKAN', '1'),
    'sets CUDA_DISABLE_CONTROL': sets('CUDA_DISABLE_CONTROL', 'true'),
    async 'clears its environment'(agent, { m, driver }) {
      await agent.call('clearenv');
      for (const [name, value] of Object.entries({ ...driver, ...m.sim.env })) await sets(name, value!)(agent);
    },
    async 'deletes the library and its manifest, and moves away'(agent, _, folder) {
      await agent.call('chdir', '/');
      rmSync(folder, { recursive: true });
    },
    'closes its descriptors': (agent) => agent.call('syscall', SYS_CLOSE_RANGE, 3, 1023, 0),
    async 'may write no file, before its group has a ledger,'(agent) {
      expect((await agent.call('setrlimit', RLIMIT_FSIZE, Buffer.alloc(16))).status).toBe(0);
    },
    async 'has joined its group, and then may write no file'(agent) {
      await agent.nvml.memory(0);
      expect((await agent.call('setrlimit', RLIMIT_FSIZE, Buffer.alloc(16))).status).toBe(0);
    },
  };

  test.for(Object.keys(changes))('a program that %s is limited', async (change, t) => {
    const rig = workstation(t);
    const { folder, env } = rig.m.install();
    cpSync(join(native, 'vulkan'), join(folder, 'vulkan'), { recursive: true });
    const before = (agent: Agent) => changes[change]!(agent, rig, folder);
    await expectLimited(t, rig, env, { loader, before });
  });

  test('one that bundles the loader under a name of its own is limited', async (t) => {
    const rig = workstation(t);
    const library = join(rig.m.home, 'librenderer.so');
    copyFileSync(LOADERS[loader], library);
    await expectLimited(t, rig, {}, { library });
  });

  test('one that opens the loader with RTLD_DEEPBIND is limited, and gets no warning from it', async (t) => {
    const env = { VK_LOADER_DEBUG: 'warn' };
    const { stderr } = await expectLimited(t, workstation(t), env, { loader, flags: RTLD_DEEPBIND });
    expect(stderr()).not.toContain('libvgpu');
  });

  test('a driver with no start-up code is limited', async (t) => {
    await expectLimited(t, workstation(t, {}, ['-nostartfiles']), {}, { loader });
  });

  test('a second instance, after the loader has closed the driver, is limited', async (t) => {
    const rig = workstation(t);
    const { agent, vulkan } = await startVulkan(t, rig, GiB, { loader });
    for (let round = 0; round < 150; round++) {
      await agent.call('app_stop');
      await agent.call('mmap', null, 64 * 1024, 0, 0x22, -1, 0); // so that it comes back at another address
      expect((await agent.call('app_start', 0, 0)).status).toBe(0);
    }
    await vulkan.open();
    await vulkan.expectRoom(GiB - DEVICE);
  });

  test.for(['XDG_CONFIG_HOME', 'XDG_DATA_DIRS'])('what a layer in %s allocates is charged', async (variable, t) => {
    const rig = workstation(t);
    const folder = join(rig.m.home, 'layers', 'vulkan', 'implicit_layer.d');
    const layer = {
      name: 'VK_LAYER_TEST_greedy',
      type: 'GLOBAL',
      library_path: compile('vulkan/fixtures/greedy_layer.c', SHARED),
      api_version: '1.4.0',
      implementation_version: '1',
      description: '',
      functions: { vkGetInstanceProcAddr: 'greedy_instance_address', vkGetDeviceProcAddr: 'greedy_device_address' },
      disable_environment: { NO_GREED: '1' },
    };
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'greedy.json'), JSON.stringify({ file_format_version: '1.0.0', layer }));
    // The shim's own manifest lies between the two folders.
    const env = { ...limited(GiB), [variable]: join(rig.m.home, 'layers'), XDG_CONFIG_DIRS: native };
    const { agent, vulkan } = await startVulkan(t, rig, env, { loader });
    await vulkan.open();
    const allocate = await agent.dlsym(await agent.dlopen(layer.library_path), 'greedy_allocate');
    expect((await agent.call(allocate, vulkan.device, 600 * MiB)).status).toBe(0);
    expect((await agent.call(allocate, vulkan.device, 600 * MiB)).status).toBe(OUT_OF_DEVICE_MEMORY);
    await vulkan.expectRoom(424 * MiB - DEVICE);
    expect(await rig.m.peak()).toBe(GiB);
  });

  test('a manifest that the loader finds limits a program with no preload', async (t) => {
    await expectLimited(t, workstation(t), { LD_PRELOAD: undefined, XDG_CONFIG_DIRS: native }, { loader });
  });

  test("with both, and even another copy's manifest, the preloaded library charges once", async (t) => {
    const rig = workstation(t);
    const { LD_PRELOAD } = rig.m.install().env;
    const { vulkan } = await expectLimited(t, rig, { LD_PRELOAD, XDG_CONFIG_DIRS: native }, { loader });
    expect(await vulkan.libraryOf('vkAllocateMemory')).toBe(LD_PRELOAD);
  });

  test.for(['1', ''])('VGPU_DISABLE_VULKAN=%s turns the hooks off', async (VGPU_DISABLE_VULKAN, t) => {
    const { vulkan } = await startVulkan(t, workstation(t), { ...limited(GiB), VGPU_DISABLE_VULKAN }, { loader });
    expect((await vulkan.heaps())[0]!.size).toBe(8 * GiB);
    await vulkan.open();
    expect(await vulkan.libraryOf('vkAllocateMemory')).toContain('workstation');
  });

  test('it survives env -i', async (t) => {
    const rig = workstation(t);
    const kept = Object.entries({ ...rig.driver, ...rig.m.sim.env }).map(([name, value]) => `${name}=${value}`);
    await expectLimited(t, rig, {}, { loader, wrapper: ['env', '-i', 'env', ...kept] });
  });

  test.for(['before', 'after'])('it works with a library like VirtualGL loaded %s it', async (order, t) => {
    const faker = compile('exec/fixtures/faker.c', SHARED);
    const LD_PRELOAD = order === 'before' ? `${faker}:${shim}` : `${shim}:${faker}`;
    const { stderr } = await expectLimited(t, workstation(t), { LD_PRELOAD }, { loader });
    expect(stderr()).toMatch(/faker: dlopen .*workstation/);
  });

  test("the loader's own log is as without the shim", (t) => {
    const { m, driver } = workstation(t);
    const LD_LIBRARY_PATH = `${dirname(LOADERS[loader])}:${m.sim.env.LD_LIBRARY_PATH}`;
    const log = (LD_PRELOAD?: string) => {
      const env = m.env({ ...driver, LD_LIBRARY_PATH, LD_PRELOAD, VK_LOADER_DEBUG: 'all' });
      return spawnSync(join(native, 'repros', 'rtx'), ['list'], { env, encoding: 'utf8' }).stderr;
    };
    expect(log(shim)).toContain('workstation');
    expect(log(shim)).toBe(log());
  });
});

test('a program that opens the driver with no loader is limited', async (t) => {
  const rig = workstation(t);
  const env = { VULKAN_DRIVER: workstationDriver() };
  await expectLimited(t, rig, env, { library: compile('vulkan/fixtures/no_loader.c', SHARED) });
});

test('a process that starts no Vulkan has its own environment, writes nothing, and minds no limit on files', (t) => {
  const { m } = workstation(t);
  const empty = mkdtempSync(join(m.home, 'empty-'));
  const env = m.env({ ...m.install().env, ...limited(GiB), VGPU_HOME: empty, TMPDIR: empty, XDG_DATA_DIRS: undefined });
  const run = (LD_PRELOAD: string) => {
    const args = ['-c', 'ulimit -f 0; LD_PRELOAD=$0 exec env -u LD_PRELOAD', LD_PRELOAD];
    const { status, stdout, stderr } = spawnSync('sh', args, { env: { ...env, LD_PRELOAD: '' }, encoding: 'utf8' });
    return { status, stderr, variables: stdout.split('\n').filter((line) => !line.startsWith('LD_PRELOAD=')) };
  };
  expect(run(env.LD_PRELOAD!)).toEqual({ ...run(''), status: 0 });
  expect(readdirSync(empty)).toEqual([]);
});

test('the library exports no Vulkan name', () => {
  expect(execFileSync('nm', ['-D', '--defined-only', shim], { encoding: 'utf8' })).not.toMatch(/ vk/);
});
