// Overlays and OpenGL, on Mesa's software drivers under Xvfb: each ends as it does with no shim, and is limited.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { afterAll, beforeAll, describe, expect, type TestContext } from 'vitest';
import { softwareVulkan } from '../../lib/harness/vulkan';
import { compile } from '../exec/fixtures';
import { has } from '../ship/support/tools';
import { type Env, MiB, simulated } from '../support';
import { fill, installed, row } from './support';

describe.skipIf(!has('Xvfb') || !has('vkcube'))('graphics', () => {
  let server: ChildProcess;
  let lavapipe: NonNullable<Awaited<ReturnType<typeof softwareVulkan>>>;
  let DISPLAY: string;

  beforeAll(async () => {
    server = spawn('Xvfb', ['-displayfd', '1', '-nolisten', 'tcp', '-noreset'], {
      stdio: ['ignore', 'pipe', 'ignore'],
    });
    DISPLAY = `:${Number(String((await once(server.stdout!, 'data'))[0]))}`;
    lavapipe = (await softwareVulkan())!;
  });
  afterAll(() => void server.kill());

  const machine = (t: TestContext, bytes: number) => simulated(t, { cards: [{ bytes, uuid: lavapipe.uuid }] });
  const drawing = (env: Env): Env => ({ ...lavapipe.env, DISPLAY, MESA_SHADER_CACHE_DISABLE: 'true', ...env });

  /** As `mangohud --dlsym` sets it up. Its log has times in it. */
  const mangoHud = (t: TestContext): Env => ({
    MANGOHUD: '1',
    MANGOHUD_LOG_LEVEL: 'off',
    LD_PRELOAD: ['_dlsym', ''].map((part) => installed(t, `mangohud/libMangoHud${part}.so`)).join(':'),
  });
  const vkBasalt = (t: TestContext): Env => {
    installed(t, 'vkbasalt/libvkbasalt.so');
    return { ENABLE_VKBASALT: '1' };
  };
  const cube = (side: number) => `vkcube --c 3 --width ${side} --height ${side}`.split(' ');

  for (const [name, overlay] of Object.entries({ MangoHud: mangoHud, vkBasalt })) {
    const stdout = expect.stringMatching(new RegExp(`^16 blocks, through .*${name}`, 'i'));
    row(`Vulkan under ${name}`, { machine, gives: { code: 3, stdout } }, (t) => ({
      command: [compile('matrix/programs/fill_vulkan.c', ['-lvulkan', '-ldl'])],
      env: drawing(overlay(t)),
    }));
  }

  row('vkcube under MangoHud', { machine, gives: { code: 0 }, fills: false }, (t) => ({
    command: cube(256),
    env: drawing(mangoHud(t)),
  }));

  // Nearly all of the memory is vkBasalt's own, for the images that it puts in place of the swapchain's.
  row('vkcube under vkBasalt', { machine, limitBytes: 16 * MiB, gives: { code: 0 } }, (t) => ({
    command: cube(1024),
    env: drawing(vkBasalt(t)),
  }));

  const refused = { stderr: expect.stringMatching(/vkBasalt err: .*-2/) };
  row(
    'vkBasalt, when its own images do not fit',
    { machine, limitBytes: 8 * MiB, gives: refused, fills: false },
    (t) => ({
      command: cube(1024),
      env: drawing(vkBasalt(t)),
    }),
  );

  for (const [name, overlay] of Object.entries({ alone: () => ({}), 'under MangoHud': mangoHud })) {
    row(`GLX ${name}, beside CUDA`, { gives: { code: 3, stdout: 'drew 255 0 255\n3 blocks\n' } }, (t) => ({
      command: [compile('matrix/programs/glx.c', ['-lGL', '-lX11', '-ldl']), fill()],
      env: drawing(overlay(t)),
    }));
  }
});
