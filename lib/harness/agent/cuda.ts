import type { Caller } from './agent';
import { type Attempt, formatUuid, Library, OUT, type Route } from './library';
import { textOf } from './structs';

export const CUDA_SUCCESS = 0;
export const CUDA_ERROR_OUT_OF_MEMORY = 2;

export const PER_THREAD_STREAM = 2;

/** The runtime version at which `cuGetProcAddress` gives an export, where that is not 12.0. */
const VERSIONS: Record<string, number> = {
  cuGetProcAddress: 11030,
  cuCtxCreate_v2: 11030,
  cuCtxCreate_v4: 12050,
  cuDeviceGetUuid: 11030,
  cuGraphAddNode: 12020,
  cuGraphAddNode_v2: 12030,
};

interface MemoryInfo {
  free: number;
  total: number;
}

/** The CUDA driver API inside an agent. */
export class Cuda extends Library {
  constructor(caller: Caller, route: Route = 'dlsym') {
    super(caller, 'libcuda.so.1', route);
  }

  /** Initialises the driver, and makes the device's primary context current on this thread, as the runtime does. */
  async start(device: number = 0): Promise<bigint> {
    await this.must('cuInit', 0);
    const context = await this.must('cuDevicePrimaryCtxRetain', OUT, device);
    await this.must('cuCtxSetCurrent', context);
    return context;
  }

  /** The pointer is in `value`. */
  alloc(bytes: number | bigint): Promise<Attempt> {
    return this.attempt('cuMemAlloc_v2', OUT, bytes);
  }

  free(pointer: bigint): Promise<number> {
    return this.call('cuMemFree_v2', pointer);
  }

  async memoryInfo(): Promise<MemoryInfo> {
    const free = Buffer.alloc(8);
    const total = await this.must('cuMemGetInfo_v2', free, OUT);
    return { free: Number(free.readBigUInt64LE()), total: Number(total) };
  }

  async totalMemory(device: number = 0): Promise<number> {
    return Number(await this.must('cuDeviceTotalMem_v2', OUT, device));
  }

  async name(device: number = 0): Promise<string> {
    const text = Buffer.alloc(256);
    await this.must('cuDeviceGetName', text, text.length, device);
    return textOf(text);
  }

  async uuid(device: number = 0): Promise<string> {
    const bytes = Buffer.alloc(16);
    await this.must('cuDeviceGetUuid', bytes, device);
    return formatUuid(bytes);
  }

  protected override async find(name: string): Promise<bigint> {
    if (this.route === 'link' || this.route === 'dlsym') return super.find(name);
    let getter = await super.find(this.route === 'cuGetProcAddress' ? this.route : 'cuGetProcAddress_v2');
    if (getter !== 0n && this.route === 'through-itself') getter = await this.ask(getter, 'cuGetProcAddress_v2');
    return getter === 0n ? 0n : this.ask(getter, name);
  }

  private async ask(getter: bigint, name: string): Promise<bigint> {
    const address = Buffer.alloc(8);
    const base = name.replace(/(_v\d)?(_pt[sd][sz])?$/, '');
    const flags = /_pt[sd][sz]$/.test(name) ? PER_THREAD_STREAM : 0;
    await this.caller.call(getter, base, address, VERSIONS[name] ?? 12000, flags, null);
    return address.readBigUInt64LE();
  }
}
