// For any arguments, a hook gives the driver's own result. Its only own answer is out of memory.
import { describe, expect, test } from 'vitest';
import { type Cuda, OUT } from '../../lib/harness/agent';
import {
  ALLOCATORS,
  arrayShape,
  CU,
  createPhysical,
  expectAbout,
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  KINDS,
  limited,
  MiB,
  machine,
  OOM,
  onGpu,
  type Program,
  pack,
  poolProps,
  shown,
  simulated,
  words,
} from '../support';

describe('cuMemGetInfo', () => {
  test.for(['', '0', '1', '2', '3', '4'])(
    'takes NULL outputs, as OptiX passes them (log level "%s")',
    async (level, t) => {
      const m = await machine(t);
      const { cuda } = await m.start({ ...limited(m.limit()), LIBCUDA_LOG_LEVEL: level });
      expect(await cuda.attempt('cuMemGetInfo_v2', null, OUT)).toEqual({ status: 0, value: BigInt(m.limit()) });
      expect(await cuda.call('cuMemGetInfo_v2', null, null)).toBe(0);
      expectAbout(Number(await cuda.must('cuMemGetInfo_v2', OUT, null)), GiB);
    },
  );

  test('writes nothing when it fails', async (t) => {
    const { cuda } = (await machine(t)).spawn();
    await cuda.must('cuInit', 0);
    const outputs = [words(7), words(7)];
    expect(await cuda.call('cuMemGetInfo_v2', ...outputs)).not.toBe(0);
    expect(outputs).toEqual([words(7), words(7)]);
  });
});

test.for(ALLOCATORS)('2 GiB through $name is exactly out of memory', async (allocator, t) => {
  const m = await machine(t);
  const { cuda } = await m.start();
  expect((await allocator.take(cuda, 2 * GiB)).status).toBe(OOM);
  expectAbout(await m.used(), m.context);
  expect((await allocator.take(cuda, 512 * MiB)).status).toBe(0);
});

test('a size near SIZE_MAX fails, and changes nothing', async (t) => {
  const m = await machine(t);
  const [{ cuda }, driver] = [await m.start(), await m.start({ LD_PRELOAD: undefined })];
  const requests = (on: Cuda, bytes: bigint) => [
    on.alloc(bytes),
    // A real driver would accept some of these, and can then hang.
    ...(onGpu ? [] : [on.attempt('cuMemAllocManaged', OUT, bytes, CU.CU_MEM_ATTACH_GLOBAL)]),
    on.attempt('cuMemAllocPitch_v2', OUT, words(0), bytes, 1, 4),
    on.attempt('cuMemAllocPitch_v2', OUT, words(0), 512, bytes, 4),
    on.attempt('cuMemAllocPitch_v2', OUT, words(0), bytes, bytes, 4),
    on.attempt('cuMemAllocAsync', OUT, bytes, null),
    on.attempt('cuArray3DCreate_v2', OUT, arrayShape(bytes, bytes)),
    on.attempt('cuMipmappedArrayCreate', OUT, arrayShape(bytes, 1), 2 ** 32 - 1),
    createPhysical(on, bytes),
  ];
  // The last two are those that wrap to nothing in 32 bits of pages or of 4 KiB units.
  for (const bytes of [2n ** 64n - 1n, 2n ** 64n - BigInt(2 * MiB), 2n ** 63n, 2n ** 53n, 2n ** 44n]) {
    const own = await Promise.all(requests(driver.cuda, bytes));
    for (const [i, { status }] of (await Promise.all(requests(cuda, bytes))).entries()) {
      expect([OOM, own[i]!.status || OOM], `request ${i} for ${bytes} bytes`).toContain(status);
    }
  }
  await expectRoom(cuda, GiB);
});

describe('bad arguments get the answer that the driver gives alone', () => {
  type Call = [string, ...Parameters<Cuda['call']>[1][]];
  const out = () => words(0);
  const plain = (): Call[] => [
    ['cuMemAlloc_v2', out(), MiB],
    ['cuMemAlloc_v2', out(), 2 * GiB],
    ['cuMemAllocPitch_v2', out(), out(), 4096, 16, 4],
    ['cuMemAllocManaged', out(), MiB, CU.CU_MEM_ATTACH_GLOBAL],
    ['cuMemAllocAsync', out(), MiB, null],
    ['cuArray3DCreate_v2', out(), arrayShape(64, 64)],
    ['cuMipmappedArrayCreate', out(), arrayShape(64, 64), 2],
    ['cuMemGetInfo_v2', out(), out()],
    ['cuMemFree_v2', 0],
  ];
  const bad = (): Call[] => [
    ['cuMemAlloc_v2', out(), 0],
    ['cuMemAlloc_v2', null, MiB],
    ['cuMemAllocPitch_v2', out(), out(), 4096, 16, 0],
    ['cuMemAllocPitch_v2', out(), out(), 4096, 16, 3],
    ['cuMemAllocPitch_v2', out(), out(), 0, 0, 4],
    ['cuMemAllocPitch_v2', out(), null, 4096, 16, 4],
    ['cuMemAllocPitch_v2', null, out(), 4096, 16, 4],
    ['cuMemAllocManaged', out(), MiB, 0],
    ['cuMemAllocManaged', out(), 0, CU.CU_MEM_ATTACH_GLOBAL],
    ['cuMemAllocAsync', out(), 0, null],
    ['cuMemAllocAsync', null, MiB, null],
    ['cuMemAllocFromPoolAsync', out(), MiB, null, null],
    ['cuMemPoolCreate', out(), null],
    ['cuMemPoolCreate', out(), poolProps(99)],
    ['cuMemPoolTrimTo', null, 0],
    ['cuMemPoolDestroy', null],
    ['cuMemCreate', out(), 2 * MiB, null, 0],
    ['cuMemCreate', out(), 2 * MiB, pack('CUmemAllocationProp', {}), 0],
    ['cuMemCreate', out(), 2 * MiB, pack('CUmemAllocationProp', { type: 1, 'location.type': 1, 'location.id': -1 }), 0],
    ['cuMemCreate', out(), 1, pack('CUmemAllocationProp', { type: 1, 'location.type': 1 }), 0],
    ['cuMemRelease', 0],
    ['cuMemUnmap', 0, 0],
    ['cuMemUnmap', 2n ** 40n, 2n ** 62n],
    ['cuMemRetainAllocationHandle', out(), null],
    ['cuArrayCreate_v2', out(), null],
    ['cuArrayCreate_v2', out(), pack('CUDA_ARRAY_DESCRIPTOR', { Width: 64, Height: 64 })],
    ['cuArray3DCreate_v2', out(), null],
    ['cuArray3DCreate_v2', null, arrayShape(64, 64)],
    ['cuArray3DCreate_v2', out(), arrayShape(0, 0)],
    ['cuMipmappedArrayCreate', out(), null, 1],
    ['cuArrayDestroy', null],
    ['cuMipmappedArrayDestroy', null],
    ['cuGraphLaunch', null, null],
    ['cuGraphUpload', null, null],
    ['cuDeviceGraphMemTrim', 99],
    ['cuMemFree_v2', 0],
    ['cuMemFreeAsync', 0, null],
    ['cuDeviceTotalMem_v2', null, 0],
    ['cuDeviceTotalMem_v2', out(), 99],
    ['cuDeviceTotalMem_v2', out(), -1],
    ['cuDevicePrimaryCtxRetain', out(), 99],
    ['cuDevicePrimaryCtxRelease_v2', 99],
    ['cuDevicePrimaryCtxReset_v2', -1],
    ['cuCtxCreate_v2', null, 0, 0],
    ['cuCtxCreate_v2', out(), 0, 99],
    ['cuCtxDestroy_v2', null],
  ];
  const answers = async ({ cuda }: Program, calls: Call[]) => {
    const lines = [];
    for (const call of calls) lines.push(`${call[0]}: ${await cuda.call(...call)}`);
    return lines;
  };

  test('with a context', async (t) => {
    const m = await machine(t);
    const [program, driver] = [await m.start(), await m.start({ LD_PRELOAD: undefined })];
    expect(await answers(program, bad())).toEqual(await answers(driver, bad()));
    await expectRoom(program.cuda, GiB);
  });

  test('with no current context', async (t) => {
    const m = await machine(t);
    const [program, driver] = [m.spawn(), m.bare()];
    for (const { cuda } of [program, driver]) await cuda.must('cuInit', 0);
    expect(await answers(program, plain())).toEqual(await answers(driver, plain()));
    await program.cuda.start();
    await expectRoom(program.cuda, GiB);
  });

  test('before cuInit', async (t) => {
    const m = await machine(t);
    expect(await answers(m.spawn(), [...plain(), ...bad()])).toEqual(await answers(m.bare(), [...plain(), ...bad()]));
  });

  test('in NVML', async (t) => {
    const m = await machine(t);
    const ask = async ({ nvml }: Program) => {
      const calls = ['nvmlDeviceGetMemoryInfo', 'nvmlDeviceGetMemoryInfo_v2'];
      const early = await nvml.call(calls[0]!, null, Buffer.alloc(40));
      const device = await nvml.device();
      const later = calls.flatMap((call) => [nvml.call(call, device, null), nvml.call(call, null, Buffer.alloc(40))]);
      return [early, ...(await Promise.all(later)), await nvml.call(calls[1]!, device, Buffer.alloc(40))];
    };
    expect(await ask(m.spawn())).toEqual(await ask(m.bare()));
  });
});

describe('frees of what the shim never allocated', () => {
  test.for(['cuMemFree_v2', 'cuMemFreeAsync'])(
    '%s of a buffer mapped from Vulkan reaches the driver',
    async (free, t) => {
      const m = simulated(t);
      const { agent, cuda } = await m.start();
      await granted(cuda.alloc(512 * MiB));
      const { status: fd } = await agent.call('open', '/dev/zero', 0);
      const type = CU.CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
      const handle = pack('CUDA_EXTERNAL_MEMORY_HANDLE_DESC', { type, 'handle.fd': fd, size: 256 * MiB });
      const memory = await cuda.must('cuImportExternalMemory', OUT, handle);
      const range = pack('CUDA_EXTERNAL_MEMORY_BUFFER_DESC', { size: 256 * MiB });
      const pointer = await cuda.must('cuExternalMemoryGetMappedBuffer', OUT, memory, range);

      const frees = m.fault({ call: free, action: 'count', times: 0 });
      expect(await cuda.call(free, pointer, null)).toBe(0);
      expect(frees().seen).toBe(1);
      await expectRoom(cuda, 512 * MiB);
      expect((await m.status()).cards[0]!.badFrees).toBe(0);
    },
  );

  test('repeated and wild ones get the driver’s error, refund nothing, and are counted', async (t) => {
    const m = await machine(t);
    const misuse = async ({ cuda }: Program) => {
      const [kept, gone] = [await granted(cuda.alloc(512 * MiB)), await granted(cuda.alloc(64 * MiB))];
      await cuda.must('cuMemFree_v2', gone);
      const frees = [gone, gone, kept + 4096n, 0xdead000n].map((pointer) => cuda.free(pointer));
      return Promise.all([...frees, cuda.call('cuMemFreeAsync', gone, null)]);
    };
    const program = await m.start();
    const errors = await misuse(program);
    expect(errors).toEqual(await misuse(await m.start({ LD_PRELOAD: undefined })));
    expect(errors).not.toContain(0);
    await expectRoom(program.cuda, 512 * MiB);
    expect((await m.status()).cards[0]!.badFrees).toBe(errors.length);
  });

  // Only the simulator promises to survive a handle that is used after its end.
  test.for(KINDS)('a second release of $kind memory is an error, and counted', async (allocator, t) => {
    const m = simulated(t);
    const { cuda } = await m.start();
    await granted(cuda.alloc(512 * MiB));
    const block = await allocator.take(cuda, 64 * MiB);
    await block.release();
    await expect(block.release()).rejects.toThrow(/failed with error/);
    await expectRoom(cuda, 512 * MiB);
    expect((await m.status()).cards[0]!.badFrees).toBe(1);
  });
});

describe('the driver fails the Nth call, for every N', () => {
  // The count takes in the shim's own calls, and one of those failing need not fail the program's.
  test.for(KINDS)('$name', async (allocator, t) => {
    const m = simulated(t, { managedResident: 'start' }); // the call that would touch it may be the one to fail
    for (let n = 1, struck = true; struck; n++) {
      const { agent, cuda } = await m.start();
      const failCall = (nth: number) => cuda.call('vgpuSimFailCall', nth, CU.CUDA_ERROR_UNKNOWN);
      await failCall(n);
      try {
        const block = await allocator.take(cuda, 256 * MiB);
        expect([0, CU.CUDA_ERROR_UNKNOWN], `call ${n}`).toContain(block.status);
        if (block.status === 0) await block.release();
      } catch (error) {
        if (!/failed with error 999$/.test((error as Error).message)) throw error;
      }
      struck = (await failCall(0)) === 0;
      expect(await shown(m, cuda), `call ${n}`).toBeGreaterThanOrEqual(await m.used());
      // Pools and graphs may hold what the program has freed, so the exact figure is not known here.
      await cuda.alloc(2 * GiB);
      await expectTrueUse(m, cuda);
      await agent.stop();
    }
  });

  test('while starting', async (t) => {
    const m = simulated(t);
    for (let n = 1, struck = true; struck; n++) {
      const { agent, cuda } = m.spawn();
      await cuda.call('vgpuSimFailCall', n, CU.CUDA_ERROR_UNKNOWN);
      const started = await cuda.start().then(Boolean, (error) => void expect(error.message).toMatch(/error 999$/));
      struck = (await cuda.call('vgpuSimFailCall', 0, 0)) === 0;
      if (!started) await cuda.start();
      await expectRoom(cuda, GiB);
      await agent.stop();
    }
  });

  test('its own out-of-memory answer is not counted as a refusal', async (t) => {
    const m = simulated(t);
    const { cuda } = await m.start();
    m.fault({ call: 'cuMemAlloc', fail: OOM });
    expect((await cuda.alloc(64 * MiB)).status).toBe(OOM);
    expect((await m.status()).cards[0]).toMatchObject({ refusals: 0, driverOutOfMemory: 1 });
    await expectRoom(cuda, GiB);
    expect((await m.status()).cards[0]).toMatchObject({ refusals: 1, driverOutOfMemory: 1 });
  });
});
