// Takes texture memory through headless EGL under a limit. No hook sees that memory, so this compares what the shim
// comes to charge with NVML's figure for the process.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Card } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { formatSize } from '../../core/text';
import { cardOf, cleanEnvironment, type DeviceOptions, launchApart, MiB, type Sandbox, withCard } from '../../harness';
import { type Argument, type Caller, formatUuid, type Reply, withAgent } from '../../harness/agent';
import { limitOn } from './workload';

interface EglOptions extends DeviceOptions {
  /** Whether the process has a CUDA context too. */
  cuda: boolean;
}

interface EglResult {
  renderer: string;
  /** Mesa drew in host memory, and the simulator was told to take as much of its card. */
  simulated: boolean;
  cuda: boolean;
  textureBytes: number;
  /** NVML's figure for the process; null if it has none. */
  processBytes: number | null;
  /** How far the whole card's use rose. */
  cardBytes: number;
  chargedBytes: number;
  /** Less was charged than NVML shows. */
  undercharged: boolean;
}

/** EGL does not reach the card, even with no shim. */
export class EglMissing extends VgpuError {}

const EGL = { EXTENSIONS: 0x3055, OPENGL_API: 0x30a2, PLATFORM_DEVICE: 0x313f, DEVICE_UUID: 0x335c } as const;
const GL = { TEXTURE_2D: 0x0de1, UNSIGNED_BYTE: 0x1401, RGBA: 0x1908, RENDERER: 0x1f01, RGBA8: 0x8058 } as const;
const MOST_DEVICES = 32;
const TEXTURES = 4;
const TEXTURE_SIDE = 4096;
const TEXTURE_BYTES: number = TEXTURES * TEXTURE_SIDE ** 2 * 4;
const SLACK_BYTES: number = 16 * MiB;
const CHARGE_WAIT_MS = 3000;

type Call = (name: string, ...args: Argument[]) => Promise<Reply>;

/** Calls any function of EGL or OpenGL by its name. */
export async function openEgl(agent: Caller): Promise<Call> {
  const getProcAddress = await agent.dlsym(await agent.dlopen('libEGL.so.1'), 'eglGetProcAddress');
  // A look-up clears EGL's error.
  const getError = await agent.call(getProcAddress, 'eglGetError');
  return async (name, ...args) => {
    const { value: address } = name === 'eglGetError' ? getError : await agent.call(getProcAddress, name);
    if (!address) throw new VgpuError('NO_DRIVER', `EGL has no ${name}`);
    return agent.call(address, ...args);
  };
}

/** The card's device or, with no UUID, Mesa's software one. */
async function findDevice(agent: Caller, call: Call, uuid: string | undefined): Promise<bigint> {
  const [devices, count] = [Buffer.alloc(8 * MOST_DEVICES), Buffer.alloc(4)];
  await call('eglQueryDevicesEXT', MOST_DEVICES, devices, count);
  for (let index = 0; index < count.readInt32LE(); index++) {
    const device = devices.readBigUInt64LE(8 * index);
    const { value: text } = await call('eglQueryDeviceStringEXT', device, EGL.EXTENSIONS);
    const extensions = text ? (await agent.text(text)).split(' ') : [];
    if (!uuid && extensions.includes('EGL_MESA_device_software')) return device;
    if (!uuid || !extensions.includes('EGL_NV_device_cuda')) continue;
    // A driver that gives no UUIDs is taken at its first device.
    if (!extensions.includes('EGL_EXT_device_persistent_id')) return device;
    const bytes = Buffer.alloc(16);
    await call('eglQueryDeviceBinaryEXT', device, EGL.DEVICE_UUID, bytes.length, bytes, Buffer.alloc(4));
    if (formatUuid(bytes) === uuid) return device;
  }
  const fix = uuid
    ? 'In a container, add graphics to NVIDIA_DRIVER_CAPABILITIES'
    : 'Install libegl-mesa0 and libgl1-mesa-dri';
  throw new VgpuError('NO_DRIVER', `EGL does not list ${uuid ? 'the card' : "Mesa's software renderer"}. ${fix}`);
}

/** Makes a context with no surface current. `meanwhile` runs once the display is ready, before the context is made. */
export async function startGl(agent: Caller, uuid?: string, meanwhile?: () => Promise<unknown>): Promise<Call> {
  const call = await openEgl(agent);
  const must = async (name: string, ...args: Argument[]): Promise<bigint> => {
    const { status, value } = await call(name, ...args);
    if (status) return value;
    throw new VgpuError('FAILED', `${name} failed with error 0x${(await call('eglGetError')).status.toString(16)}`);
  };
  const display = await must(
    'eglGetPlatformDisplayEXT',
    EGL.PLATFORM_DEVICE,
    await findDevice(agent, call, uuid),
    null,
  );
  await must('eglInitialize', display, null, null);
  await meanwhile?.();
  await must('eglBindAPI', EGL.OPENGL_API);
  await must('eglMakeCurrent', display, null, null, await must('eglCreateContext', display, null, null, null));
  return call;
}

async function fillTextures(call: Call): Promise<void> {
  const names = Buffer.alloc(4 * TEXTURES);
  await call('glGenTextures', TEXTURES, names);
  for (let index = 0; index < TEXTURES; index++) {
    const texture = names.readUInt32LE(4 * index);
    await call('glBindTexture', GL.TEXTURE_2D, texture);
    await call('glTexStorage2D', GL.TEXTURE_2D, 1, GL.RGBA8, TEXTURE_SIDE, TEXTURE_SIDE);
    // A driver need not give a texture its memory until it is written.
    await call('glClearTexImage', texture, 0, GL.RGBA, GL.UNSIGNED_BYTE, Buffer.from([1, 2, 3, 4]));
  }
  await call('glFinish');
  const { status } = await call('glGetError');
  if (status) throw new VgpuError('FAILED', `making textures failed with OpenGL error 0x${status.toString(16)}`);
}

async function measure(sandbox: Sandbox, card: Card, cuda: boolean): Promise<EglResult> {
  const simulated = sandbox.machine !== undefined;
  const launch = launchApart(sandbox, limitOn(card, '2GiB'));
  // By NVML even on the simulator, since what it shows is the question.
  const judge = sandbox.judge({ machine: undefined });
  return withAgent({ env: launch.env }, async (agent) => {
    await judge.begin(card.index);
    judge.follow(agent.pid);
    if (cuda) await agent.cuda.start();
    const call = await startGl(agent, simulated ? undefined : card.uuid);
    await fillTextures(call);
    if (simulated) await agent.cuda.must('vgpuSimHiddenMemory', card.index, TEXTURE_BYTES, 1);
    const renderer = await agent.text((await call('glGetString', GL.RENDERER)).value);

    for (const deadline = performance.now() + CHARGE_WAIT_MS; ; await sleep(100)) {
      const reading = await judge.read(card.index);
      const [processBytes, cardBytes] = [reading.process || null, reading.card];
      const chargedBytes = launch.report().cards.find(({ uuid }) => uuid === card.uuid)?.peakBytes ?? 0;
      const short = chargedBytes < (processBytes ?? cardBytes) - SLACK_BYTES;
      if (short && performance.now() < deadline) continue;
      const undercharged = short && processBytes !== null;
      return {
        renderer,
        simulated,
        cuda,
        textureBytes: TEXTURE_BYTES,
        processBytes,
        cardBytes,
        chargedBytes,
        undercharged,
      };
    }
  });
}

export function tryEgl(options: EglOptions): Promise<EglResult> {
  return withCard(options, async (sandbox) => {
    const card = await cardOf(sandbox);
    const env = cleanEnvironment(sandbox.env, 'shims');
    await withAgent({ env }, (agent) => startGl(agent, sandbox.machine ? undefined : card.uuid)).catch(
      (cause: Error) => {
        throw new EglMissing('NO_DRIVER', cause.message, { cause });
      },
    );
    return measure(sandbox, card, options.cuda);
  });
}

export function describeEgl(result: EglResult): string {
  const { renderer, textureBytes, processBytes, cardBytes, chargedBytes } = result;
  const shown =
    processBytes === null
      ? `NVML has no figure for the process, the card's use rose by ${formatSize(cardBytes)}`
      : `NVML shows ${formatSize(processBytes)} for the process`;
  return [
    `With ${formatSize(textureBytes)} of textures on ${renderer}, ${shown}, and ${formatSize(chargedBytes)} is charged.`,
    ...(result.simulated ? ["The simulator's card was told to give up that much."] : []),
  ].join(' ');
}
