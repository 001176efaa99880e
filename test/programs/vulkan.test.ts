// ffmpeg's Vulkan filters and wgpu, on lavapipe. Below the shim, what lavapipe allocates is also taken from the
// simulated card, whose peak is the judge.
import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, type TestContext, test } from 'vitest';
import { background, launch } from '../cli/helpers';
import { MiB, someWindow } from '../support';
import { CONTEXT, lavapipe } from '../vulkan/support';
import { environment, output, program, result, run, script, under } from './support';

const VULKAN_OOM = 'VK_ERROR_OUT_OF_DEVICE_MEMORY';

/** Filters some frames of a test pattern on the card, and prints their checksums. */
function ffmpeg(t: TestContext, size: string, filters: string, frames = 3): string[] {
  const graph = `format=yuv420p,hwupload,${filters},hwdownload,format=yuv420p`;
  const options = `-nostdin -v error -init_hw_device vulkan=card -filter_hw_device card -f lavfi -i testsrc2=size=${size}`;
  return [
    program(t, 'ffmpeg'),
    ...options.split(' '),
    '-frames:v',
    `${frames}`,
    '-vf',
    graph,
    ...'-flush_packets 1 -f framecrc -'.split(' '),
  ];
}

const checksums = (text: string) => text.match(/0x[0-9a-f]{8}$/gm) ?? [];

/** By the kernel's count, how long each of a process's threads has run, and waited for a core, in milliseconds. */
function threadTimes(pid: number) {
  return readdirSync(`/proc/${pid}/task`).map((thread) => {
    const [ran, waited] = readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8').split(' ');
    return { thread, ran: Number(ran) / 1e6, waited: Number(waited) / 1e6, at: performance.now() };
  });
}

describe('ffmpeg', () => {
  test.for([
    'hflip_vulkan',
    'scale_vulkan=640:360,gblur_vulkan,transpose_vulkan',
    'split[a][b];[b]scale_vulkan=320:180[c];[a][c]overlay_vulkan=16:16',
    'bwdif_vulkan',
    'libplacebo=w=320:h=180',
  ])('gives the frames that it gives with no shim: %s', async (filters, t) => {
    const [{ m, driver }, bare] = [await lavapipe(t), await lavapipe(t)];
    const command = ffmpeg(t, '1280x720', filters);
    const [limited, plain] = await Promise.all([
      output(m, under('--memory 128MiB --compute 90 --report report.json --strict', command), driver), // fails if it went unseen
      output(bare.m, command, driver),
    ]);
    expect(limited).toBe(plain);
    expect(new Set(checksums(limited)).size).toBe(3);
    expect(await m.peak()).toBeGreaterThan(0);
    expect(await m.peak()).toBeLessThanOrEqual(128 * MiB);
  });

  test('fails past the limit as on a full card, and succeeds once the limit is raised', async (t) => {
    const [{ m, driver }, full] = [await lavapipe(t), await lavapipe(t)];
    full.m.sim.set({ neighbourBytes: full.m.cardBytes - 16 * MiB });
    const command = ffmpeg(t, '3840x2160', 'hflip_vulkan');
    const [limited, plain] = await Promise.all([
      run(m, under('--group video --memory 16MiB', command), driver),
      run(full.m, command, driver),
    ]);
    for (const { code, stderr } of [limited, plain]) {
      expect(code, stderr).toBe(256 - 12); // ENOMEM
      expect(stderr).toContain(VULKAN_OOM);
    }
    expect(await m.peak()).toBeLessThanOrEqual(16 * MiB);

    await m.cli('set-limit', '256MiB', '--group', 'video');
    full.m.sim.set({ neighbourBytes: 0 });
    const frames = await Promise.all([
      output(m, under('--group video', command), driver),
      output(full.m, command, driver),
    ]);
    expect(frames[0]).toBe(frames[1]);
    expect(await m.peak()).toBeGreaterThan(16 * MiB);
  });

  // With no workers lavapipe does everything on its queue's thread, which so stands for the card. On a loaded machine
  // that thread is also busy while it waits for a core.
  test('keeps within 5 points of a compute share, and gives the same frames', async (t) => {
    const [{ m, driver }, bare] = [await lavapipe(t), await lavapipe(t)];
    const blur = (frames: number) => ffmpeg(t, '320x180', 'gblur_vulkan=sigma=4:size=31', frames);
    const [file, ...args] = under('--compute 10', blur(1e6));
    const job = background(t, file!, args, environment(m, { ...driver, LP_NUM_THREADS: '0' }));
    const frames = () => checksums(job.output());
    const afterFrame = async (count: number, at = 0) => {
      await expect.poll(() => frames().length > count && performance.now() > at, { timeout: 50_000 }).toBe(true);
      return threadTimes(job.pid);
    };
    await afterFrame(8); // the shaders have been compiled, and the first burst is over
    const busiestThread = async () => {
      const before = threadTimes(job.pid);
      const after = await afterFrame(frames().length + 16, performance.now() + 4000);
      const shares = after.map(({ thread, ran, waited, at }) => {
        const then = before.find((each) => each.thread === thread)!;
        return {
          ran: (100 * (ran - then.ran)) / (at - then.at),
          waited: (100 * (waited - then.waited)) / (at - then.at),
        };
      });
      return shares.sort((a, b) => b.ran - a.ran)[0]!;
    };
    await someWindow(busiestThread, ({ ran, waited }) => {
      expect(ran).toBeLessThan(15);
      return ran + waited > 5;
    });
    process.kill(job.pid, 'SIGKILL');
    expect(frames().slice(0, 24)).toEqual(checksums(await output(bare.m, blur(24), driver)));
  });

  test('shares one quota with a CUDA program', async (t) => {
    const { m, driver } = await lavapipe(t);
    const command = under('--group video', ffmpeg(t, '1280x720', 'hflip_vulkan'));
    const { cuda } = await launch(m, '--group video --memory 256MiB');
    const { value: block } = await cuda.alloc(254 * MiB - CONTEXT);
    const { code, stderr } = await run(m, command, driver);
    expect([code, stderr]).toEqual([256 - 12, expect.stringContaining(VULKAN_OOM)]);
    await cuda.free(block);
    expect(checksums(await output(m, command, driver))).toHaveLength(3);
    expect(await m.peak()).toBeLessThanOrEqual(256 * MiB);
  });

  test('finds no device on a denied card', async (t) => {
    const { m, driver } = await lavapipe(t);
    const { code, stderr } = await run(m, under('--memory deny', ffmpeg(t, '64x64', 'hflip_vulkan')), driver);
    expect(code).toBeGreaterThan(0);
    expect(stderr).toContain('No devices found');
    expect(await m.peak()).toBe(0);
  });
});

describe('wgpu', () => {
  const WGPU_OOM = 'Not enough memory left';

  test('computes and draws what it does with no shim, and sizes its blocks to the limit', async (t) => {
    const [{ m, driver }, bare] = [await lavapipe(t), await lavapipe(t)];
    const command = script(t, 'webgpu.py', 'fits');
    const [limited, plain] = await Promise.all([
      result(m, under('--memory 64MiB --compute 90', command), driver),
      result(bare.m, command, driver),
    ]);
    expect(limited).toEqual(plain);
    expect(limited).toMatchObject({ computes: true, covered: (512 * 512) / 2 });
    expect(await bare.m.peak()).toBeGreaterThan(64 * MiB);
    expect(await m.peak()).toBeLessThanOrEqual(64 * MiB);
  });

  test.for(['buffers', 'textures'])('gets a full card’s error for too many %s, and then computes', async (kind, t) => {
    const [{ m, driver }, full] = [await lavapipe(t), await lavapipe(t)];
    full.m.sim.set({ neighbourBytes: full.m.cardBytes - 512 * MiB });
    const command = script(t, 'webgpu.py', kind);
    const [limited, plain] = await Promise.all([
      result(m, under('--memory 512MiB', command), driver),
      result(full.m, command, driver),
    ]);
    expect(plain.error).toContain(WGPU_OOM);
    // The eighth of 64 MiB does not fit beside wgpu's own blocks.
    expect(limited).toEqual({ made: 7, error: plain.error, computes: true });
    expect(await m.peak()).toBeLessThanOrEqual(512 * MiB);
  });

  test('finds no device on a denied card', async (t) => {
    const { m, driver } = await lavapipe(t);
    const { code, stderr } = await run(m, under('--memory deny', script(t, 'webgpu.py', 'fits')), driver);
    expect([code, stderr]).toEqual([1, expect.stringContaining('Vulkan lists no NVIDIA card')]);
    expect(await m.peak()).toBe(0);
  });
});
