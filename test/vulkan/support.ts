// Vulkan programs on a simulated machine, through the real loader.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext } from 'vitest';
import type { Agent, Caller } from '../../lib/harness/agent';
import type { MachineOptions } from '../../lib/harness/simulator';
import { softwareVulkan } from '../../lib/harness/vulkan';
import { compile, SHARED, scratch, tools } from '../exec/fixtures';
import { type Env, GiB, limited, type Machine, MiB, type Program, type ProgramOptions, simulated } from '../support';

export const OUT_OF_DEVICE_MEMORY = -2;
export const INITIALIZATION_FAILED = -3;
export const INCOMPLETE = 5;
export const VULKAN_1_0 = 1 << 22;
export const VULKAN_1_3 = (1 << 22) | (3 << 12);
export const CONTEXT = 64 * MiB;

export const LOADERS = {
  '1.3.239': join(tools, 'vulkan-1.3.239', 'lib', 'libvulkan.so.1'),
  current: join(tools, 'vulkan', 'lib', 'libvulkan.so.1'),
};
export type Loader = keyof typeof LOADERS;
export const BOTH_LOADERS = Object.keys(LOADERS) as Loader[];

/** Debian's has neither budgets nor ray tracing; conda-forge's has both. */
const LAVAPIPES = {
  debian: `/usr/share/vulkan/icd.d/lvp_icd.${process.arch === 'x64' ? 'x86_64' : 'aarch64'}.json`,
  current: join(
    tools,
    'vulkan',
    'share',
    'vulkan',
    'icd.d',
    `lvp_icd.${process.arch === 'x64' ? 'x86_64' : 'aarch64'}.json`,
  ),
};
export type Lavapipe = keyof typeof LAVAPIPES;

export function needs(t: TestContext, ...paths: string[]): void {
  for (const path of paths) t.skip(!existsSync(path), `${path} is absent: run .ci/install.d/vulkan.sh`);
}

/** Turns on Khronos's validation layer, with its errors and warnings on stderr. */
export function validated(t: TestContext): Env {
  needs(t, '/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json');
  const settings = join(scratch, 'vk_layer_settings.txt');
  const lines = [
    'debug_action = VK_DBG_LAYER_ACTION_LOG_MSG',
    'log_filename = /dev/stderr',
    'report_flags = error,warn',
  ];
  writeFileSync(settings, lines.map((line) => `khronos_validation.${line}\n`).join(''));
  return { VK_INSTANCE_LAYERS: 'VK_LAYER_KHRONOS_validation', VK_LAYER_SETTINGS_PATH: settings };
}

export interface Rig {
  m: Machine;
  /** What puts a program on this Vulkan driver. */
  driver: Env;
}

const found = new Map<Lavapipe, ReturnType<typeof softwareVulkan>>();

/** One card, which is lavapipe under Vulkan. Unless `paired`, the simulator has never heard of lavapipe's UUID. */
export async function lavapipe(t: TestContext, which: Lavapipe = 'current', paired = true): Promise<Rig> {
  needs(t, LAVAPIPES[which]);
  if (!found.has(which)) found.set(which, softwareVulkan({ VK_DRIVER_FILES: LAVAPIPES[which] }));
  const { uuid, env } = (await found.get(which))!;
  const m = simulated(t, { contextBytes: CONTEXT, cards: [{ bytes: 8 * GiB, uuid: paired ? uuid : undefined }] });
  return { m, driver: paired ? env : { VK_ICD_FILENAMES: LAVAPIPES[which] } };
}

/** What a device costs on the workstation's cards. */
export const DEVICE = 32 * MiB;
export const INTEGRATED = 2;

export function workstationDriver(flags: string[] = []): string {
  const queues = join(__dirname, 'fixtures', 'workstation_queues.c');
  return compile('vulkan/fixtures/workstation.c', [queues, '-pthread', ...SHARED, ...flags]);
}

/** See fixtures/workstation.c. */
export function workstation(t: TestContext, options: MachineOptions = {}, flags: string[] = []): Rig {
  needs(t, '/usr/include/vulkan/vk_icd.h');
  const manifest = join(scratch, 'workstation.json');
  const ICD = { library_path: workstationDriver(flags), api_version: '1.3.0' };
  writeFileSync(manifest, JSON.stringify({ file_format_version: '1.0.0', ICD }));
  const cards = ['a0', 'a1'].map((byte) => ({
    bytes: 8 * GiB,
    uuid: [4, 2, 2, 2, 6].map((bytes) => byte.repeat(bytes)).join('-'),
  }));
  return { m: simulated(t, { contextBytes: CONTEXT, cards, ...options }), driver: { VK_ICD_FILENAMES: manifest } };
}

export interface Heap {
  size: number;
  budget: number;
  usage: number;
}

export const How = { plain: 0, export: 1, importFd: 2, importHost: 3, importNothing: 4, deviceMask: 5 };

export class Vulkan {
  readonly caller: Caller;
  /** The last one made. */
  device = 0n;

  constructor(caller: Caller) {
    this.caller = caller;
  }

  async heaps({ id = 0, query = 'vkGetPhysicalDeviceMemoryProperties2', budget = true } = {}): Promise<Heap[]> {
    const figures = Buffer.alloc(16 * 24);
    const { status: count } = await this.caller.call('app_heaps', id, query, +budget, figures);
    const at = (word: number) => Number(figures.readBigUInt64LE(word * 8));
    return Array.from({ length: count }, (_, i) => ({ size: at(3 * i), budget: at(3 * i + 1), usage: at(3 * i + 2) }));
  }

  /** The IDs of the physical devices, sorted, from a list with room for so many. */
  async devices(room = 8): Promise<{ status: number; ids: number[] }> {
    const out = Buffer.alloc(4 * 9);
    const { status } = await this.caller.call('app_devices', room, out);
    return { status, ids: Array.from({ length: out[0]! }, (_, i) => out.readUInt32LE(4 + 4 * i)).sort() };
  }

  /** The same for each device group. */
  async groups({ suffix = '', room = 8 } = {}): Promise<{ status: number; groups: number[][] }> {
    const out = Buffer.alloc(4 * 9);
    const { status } = await this.caller.call('app_groups', `vkEnumeratePhysicalDeviceGroups${suffix}`, room, out);
    const masks = Array.from({ length: out[0]! }, (_, i) => out.readUInt32LE(4 + 4 * i));
    return { status, groups: masks.map((mask) => [0, 1, INTEGRATED].filter((id) => (mask >> id) & 1)).sort() };
  }

  async tryDevice({ id = 0, grouped = false, external = false } = {}): Promise<number> {
    const out = Buffer.alloc(8);
    const { status } = await this.caller.call('app_device', out, id, +grouped, +external);
    if (status === 0) this.device = out.readBigUInt64LE();
    return status;
  }

  async open(options?: Parameters<Vulkan['tryDevice']>[0]): Promise<void> {
    expect(await this.tryDevice(options)).toBe(0);
  }

  async destroy(): Promise<void> {
    await this.caller.call('app_destroy', this.device);
  }

  async alloc(bytes: number | bigint, { type = 0, how = How.plain, detail = 0 } = {}) {
    const out = Buffer.alloc(8);
    const { status } = await this.caller.call('app_allocate', out, this.device, bytes, type, how, detail);
    return { status, value: out.readBigUInt64LE() };
  }

  async free(memory: bigint): Promise<void> {
    await this.caller.call('app_free', this.device, memory);
  }

  async libraryOf(name: string): Promise<string> {
    return this.caller.text((await this.caller.call('app_library_of', this.device, name)).value);
  }

  /** A block of this size is granted, and one a page larger is not. */
  async expectRoom(bytes: number): Promise<void> {
    expect((await this.alloc(bytes + 2 * MiB)).status, `more than ${bytes / MiB} MiB`).toBe(OUT_OF_DEVICE_MEMORY);
    const { status, value } = await this.alloc(bytes);
    expect(status, `${bytes / MiB} MiB`).toBe(0);
    await this.free(value);
  }
}

export interface StartOptions extends ProgramOptions {
  loader?: Loader;
  /** A file to open in place of that loader. */
  library?: string;
  /** More flags for opening it. */
  flags?: number;
  /** What the program does before it opens the loader. */
  before?(agent: Agent): Promise<unknown>;
  /** Zero gives no application info. */
  version?: number;
  /** Enables the instance extensions that became Vulkan 1.1. */
  extended?: boolean;
}

export const NOW_GLOBAL = 0x102;

/** A program under the shim that has made a Vulkan instance. */
export async function startVulkan(
  t: TestContext,
  { m, driver }: Rig,
  env: Env | number,
  {
    loader = '1.3.239',
    version = VULKAN_1_3,
    extended = true,
    library,
    flags = 0,
    before,
    ...options
  }: StartOptions = {},
): Promise<Program & { vulkan: Vulkan }> {
  needs(t, LOADERS[loader], '/usr/include/vulkan/vulkan.h');
  const program = m.spawn({ ...driver, ...(typeof env === 'number' ? limited(env) : env) }, options);
  await before?.(program.agent);
  await program.agent.dlopen(library ?? LOADERS[loader], NOW_GLOBAL | flags);
  await program.agent.dlopen(compile('vulkan/fixtures/application.c', SHARED), NOW_GLOBAL);
  expect((await program.agent.call('app_start', version, +extended)).status, program.stderr()).toBe(0);
  return { ...program, vulkan: new Vulkan(program.agent) };
}
