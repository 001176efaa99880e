// The shim is free until it is used, and small and quiet afterwards.
import { readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { OUT, RTLD_DEFAULT } from '../../lib/harness/agent';
import {
  CU,
  callTable,
  descriptors,
  type Env,
  eventually,
  expectRoom,
  exportsOf,
  GiB,
  granted,
  hookedCalls,
  KINDS,
  KiB,
  limited,
  MiB,
  machine,
  needsPlainProcess,
  OOM,
  type Program,
  processStatus,
  readelf,
  shim,
  simulated,
  words,
  wrapper,
} from '../support';

const GLIBC = /^(libc|libdl|libpthread|librt|libm|ld|ld-linux[\w-]*)(-2\.\d+)?\.so/;

const proc = ({ agent }: Program, file: string) => `/proc/${agent.pid}/${file}`;
const threads = (program: Program) => readdirSync(proc(program, 'task'));

function libraries(program: Program): string[] {
  const paths = readFileSync(proc(program, 'maps'), 'utf8').match(/\/\S+$/gm)!;
  return [...new Set(paths.map((path) => basename(path)))].filter((name) => !GLIBC.test(name)).sort();
}

describe('the library', () => {
  test('links only libc.so.6, as old as 2.17, and can’t be unloaded', () => {
    const dynamic = readelf('--dynamic', shim);
    const needed = [...dynamic.matchAll(/\(NEEDED\).*\[(.*)\]/g)].map(([, name]) => name!);
    expect(needed).toEqual(['libc.so.6']);
    const versions = [...readelf('--version-info', shim).matchAll(/Name: GLIBC_(\S+)/g)].map(([, version]) => version!);
    expect(versions.filter((version) => !(Number(version.split('.')[1]) <= 17))).toEqual([]);
    expect(dynamic).toContain('NODELETE');
  });

  test('asks for no executable stack, and for little thread-local storage', () => {
    const segments = readelf('--segments', shim);
    expect(segments).toMatch(/GNU_STACK.* RW +0x/);
    expect(Number(/^ *TLS(?: +\w+){4} +(\w+)/m.exec(segments)?.[1] ?? 0)).toBeLessThanOrEqual(128);
  });

  test('exports only its table', () => {
    const table = callTable().filter(({ hooked }) => hooked);
    expect(hookedCalls().sort()).toEqual(table.map(({ name }) => name).sort());
    const others = [...exportsOf(shim).keys()].filter((name) => !hookedCalls().includes(name));
    expect(
      others.filter(
        (name) => !/^(dlsym|dl_iterate_phdr|__gmon_start__|f?exec\w+|posix_spawnp?|system|popen|vgpu_\w+)$/.test(name),
      ),
    ).toEqual([]);
  });
});

describe('a process that never touches a GPU', () => {
  test.for(['1g', 'lots'])('gets no ledger, thread, output or library (under the limit "%s")', async (limit, t) => {
    needsPlainProcess(t);
    const m = await machine(t);
    const program = m.spawn({ ...limited(limit), LIBCUDA_LOG_LEVEL: '4' });
    await program.agent.dlsym(RTLD_DEFAULT, 'cuInit');
    expect(libraries(program)).toEqual(['agent', 'libvgpu.so']);
    expect(threads(program)).toHaveLength(1);
    const plain = m.bare().agent;
    await plain.call('getpid');
    expect(descriptors(program.agent.pid, /./)).toEqual(descriptors(plain.pid, /./));
    expect(await program.agent.stop()).toMatchObject({ code: 0 });
    expect([program.stderr(), m.ledgers()]).toEqual(['', []]);
  });

  test('though it loads the driver and looks up its calls, gets no ledger or thread', async (t) => {
    needsPlainProcess(t);
    const m = await machine(t);
    const [program, driver] = [
      m.spawn(m.limit(), { route: 'through-itself' }),
      m.bare({}, { route: 'through-itself' }),
    ];
    for (const { cuda } of [program, driver]) await cuda.address('cuMemAlloc_v2');
    expect(libraries(program)).toEqual([...libraries(driver), 'libvgpu.so'].sort());
    expect(threads(program)).toHaveLength(threads(driver).length);
    expect(m.ledgers()).toEqual([]);
  });
});

describe('a process that uses a GPU', () => {
  test('gets one more thread, with signals blocked, and no signal handler', async (t) => {
    needsPlainProcess(t);
    const m = await machine(t);
    const [program, driver] = [await m.start(), await m.start({ LD_PRELOAD: undefined })];
    await driver.nvml.memory();
    await expectRoom(program.cuda, GiB);
    expect(threads(program)).toHaveLength(threads(driver).length + 1);
    const signals = ({ agent }: Program) => ['SigCgt', 'SigIgn', 'SigBlk'].map((key) => processStatus(agent.pid, key));
    expect(signals(program)).toEqual(signals(driver));
    const hangUpToTerminate = 0x4007n; // SIGHUP, SIGINT, SIGQUIT and SIGTERM
    const blocking = (one: Program) =>
      threads(one).filter((id) => (~BigInt(`0x${processStatus(Number(id), 'SigBlk')}`) & hangUpToTerminate) === 0n);
    await eventually(() => blocking(program).length).toBe(blocking(driver).length + 1);
  });

  test('prints nothing but a rate-limited line when it is refused', async (t) => {
    const { cuda, stderr } = await (await machine(t)).start();
    for (const allocator of KINDS) await (await allocator.take(cuda, 64 * MiB)).release();
    expect(stderr()).toBe('');
    const refusals = await Promise.all(Array.from({ length: 200 }, () => cuda.alloc(2 * GiB)));
    expect(new Set(refusals.map(({ status }) => status))).toEqual(new Set([OOM]));
    expect(stderr()).toMatch(/refused 2048 MiB/);
    expect(stderr().split('\n').length).toBeLessThan(50);
  });

  test('keeps its errno wherever the driver does', async (t) => {
    const m = await machine(t);
    const clobbered = async ({ agent, cuda, nvml }: Program) => {
      const names: string[] = [];
      const call = async (name: string, ...args: Parameters<typeof agent.call>[1][]) => {
        const library = name.startsWith('nvml') ? nvml : cuda;
        const found = await agent.call('dlsym', await library.handle(), name);
        if ((found.errno ?? (await agent.call(found.value, ...args)).errno) !== undefined) names.push(name);
      };
      const out = words(0);
      await call('cuGetProcAddress_v2', 'cuMemAlloc', out, 12000, 0, null);
      await call('cuInit', 0);
      await call('cuDeviceTotalMem_v2', out, 0);
      await call('cuCtxCreate_v2', out, 0, 0);
      const context = out.readBigUInt64LE();
      await call('cuMemAlloc_v2', out, MiB);
      await call('cuMemFree_v2', out.readBigUInt64LE());
      await call('cuMemFree_v2', out.readBigUInt64LE());
      await call('cuMemAllocManaged', out, MiB, CU.CU_MEM_ATTACH_GLOBAL);
      await call('cuMemAlloc_v2', out, 2n ** 50n);
      await call('cuMemAllocAsync', out, MiB, null);
      await call('cuMemGetInfo_v2', out, null);
      await call('nvmlDeviceGetMemoryInfo', await nvml.device(), Buffer.alloc(24));
      await call('nvmlDeviceGetComputeRunningProcesses_v3', await nvml.device(), words(16), Buffer.alloc(16 * 24));
      await call('cuCtxDestroy_v2', context);
      return names;
    };
    const byDriver = await clobbered(m.bare());
    expect((await clobbered(m.spawn())).filter((name) => !byDriver.includes(name))).toEqual([]);
  });

  // A call that the driver makes can't be told from ours, so the two runs' counts are compared.
  test.for(['cuMemAlloc_v2', 'cuMemAllocAsync'])(
    'makes no system call or NVML query for a %s that fits',
    async (call, t) => {
      needsPlainProcess(t);
      const m = simulated(t);
      const free = call === 'cuMemAlloc_v2' ? 'cuMemFree_v2' : 'cuMemFreeAsync';
      const systemCalls = async (env: Env, name: string) => {
        const log = join(m.home, name);
        // Without -f, strace follows the main thread alone.
        const { agent, cuda } = await m.start(env, { wrapper: wrapper(t, 'strace', '-o', log) });
        const cycles = async () => {
          for (let i = 0; i < 200; i++) await cuda.must(free, await cuda.must(call, OUT, 4096 << (i % 16), null), null);
        };
        await cycles();
        await agent.call('getppid');
        const queries = m.fault({ call: 'nvml*', action: 'count', times: 0 });
        const began = Date.now();
        await cycles();
        expect(queries().seen, 'NVML calls beyond the tick’s').toBeLessThan(20 + (Date.now() - began) / 50);
        await agent.call('getppid');
        await agent.stop();
        const lines = readFileSync(log, 'utf8')
          .split(/^getppid.*\n/m)
          .at(-2)!
          .split('\n');
        expect(lines.length).toBeGreaterThan(800);
        // A futex is a mutex that the tick held at that instant.
        return lines.filter((line) => !/^(read\(0|write\(1|futex|$)/.test(line)).map((line) => line.split('(')[0]);
      };
      expect(await systemCalls(limited(m.limit()), 'shimmed')).toEqual(
        await systemCalls({ LD_PRELOAD: undefined }, 'bare'),
      );
    },
  );

  test.for([0, 70_000])(
    'takes under 1 MiB of host memory, plus 64 bytes for each of %i allocations',
    async (count, t) => {
      needsPlainProcess(t);
      const m = simulated(t, { cards: [{ bytes: 512 * GiB }] });
      const resident = async (env: Env) => {
        const program = await m.start(env);
        await program.nvml.memory();
        for (let i = 0; i < count; i += 1000) {
          await Promise.all(Array.from({ length: 1000 }, (_, j) => granted(program.cuda.alloc(j % 2 ? 512 : 2 * MiB))));
        }
        // All of the shim's own mappings count; of the rest, not the files, which the page cache maps as it likes.
        const mappings = readFileSync(proc(program, 'smaps'), 'utf8').split(/^(?=[0-9a-f]+-)/m);
        const size = (mapping: string) =>
          /libvgpu\.so$|\.ledger$/m.test(mapping) ? /^Rss: +(\d+)/m : /^Anonymous: +(\d+)/m;
        return mappings.reduce((sum, mapping) => sum + Number(size(mapping).exec(mapping)![1]) * KiB, 0);
      };
      const added = (await resident(limited('256g'))) - (await resident({ LD_PRELOAD: undefined }));
      expect(added).toBeGreaterThan(0);
      expect(added).toBeLessThan(MiB + 64 * count);
    },
  );
});

describe('CUDA_DISABLE_CONTROL', () => {
  test.for(['link', 'dlsym', 'through-itself'] as const)('makes the shim a pass-through, by %s', async (route, t) => {
    const m = await machine(t);
    const program = await m.start({ ...limited('lots'), CUDA_DISABLE_CONTROL: 'true' }, { route });
    const driver = await m.start({ LD_PRELOAD: undefined });
    for (const allocator of KINDS) await (await allocator.take(program.cuda, 64 * MiB)).release();
    expect((await program.nvml.memory()).total).toBe((await driver.nvml.memory()).total);
    expect(threads(program)).toHaveLength(threads(driver).length);
    expect([program.stderr(), m.ledgers()]).toEqual(['', []]);
  });

  test.for([
    ['true', 0],
    ['TRUE', 0],
    ['1', 0],
    ['false', OOM],
    ['0', OOM],
    ['', OOM],
  ] as const)('as "%s" gives 2 GiB the status %i', async ([value, status], t) => {
    const m = await machine(t);
    const { cuda } = await m.start({ ...limited(m.limit()), CUDA_DISABLE_CONTROL: value });
    expect((await cuda.alloc(2 * GiB)).status).toBe(status);
  });
});
