import { VgpuError } from '../../core/errors';
import type { Caller } from './agent';
import { Library, OUT } from './library';
import { textOf } from './structs';

export interface NvmlMemory {
  total: number;
  free: number;
  used: number;
  /** Zero in the first version, which counts it as used. */
  reserved: number;
}

export interface NvmlProcess {
  pid: number;
  /** Zero where NVML has no figure. */
  bytes: number;
}

const MEMORY_V2_BYTES = 40;
const TEXT_BYTES = 96;
const INSUFFICIENT_SIZE = 7;

/** NVML inside an agent. Cards go by NVML's index. */
export class Nvml extends Library {
  private started: Promise<bigint> | undefined;

  constructor(caller: Caller, route: 'link' | 'dlsym' = 'dlsym') {
    super(caller, 'libnvidia-ml.so.1', route);
  }

  async count(): Promise<number> {
    await this.start();
    return Number(await this.must('nvmlDeviceGetCount_v2', OUT));
  }

  async device(index: number = 0): Promise<bigint> {
    await this.start();
    return this.must('nvmlDeviceGetHandleByIndex_v2', index, OUT);
  }

  async uuid(index: number = 0): Promise<string> {
    const text = Buffer.alloc(TEXT_BYTES);
    await this.must('nvmlDeviceGetUUID', await this.device(index), text, TEXT_BYTES);
    return textOf(text);
  }

  /** A container may count cards that it can't open. Theirs are empty. */
  async uuids(): Promise<string[]> {
    return Promise.all(Array.from({ length: await this.count() }, (_, index) => this.uuid(index).catch(() => '')));
  }

  async indexOf(uuid: string): Promise<number> {
    const index = (await this.uuids()).indexOf(uuid);
    if (index < 0) throw new VgpuError('NVML', "NVML lists no card with the UUID of CUDA's first device");
    return index;
  }

  async driverVersion(): Promise<string> {
    const text = Buffer.alloc(TEXT_BYTES);
    await this.start();
    await this.must('nvmlSystemGetDriverVersion', text, TEXT_BYTES);
    return textOf(text);
  }

  async memory(index: number = 0, version: 1 | 2 = 2): Promise<NvmlMemory> {
    const info = Buffer.alloc(MEMORY_V2_BYTES);
    const field = (i: number): number => Number(info.readBigUInt64LE(8 * i));
    if (version === 1) {
      await this.must('nvmlDeviceGetMemoryInfo', await this.device(index), info);
      return { total: field(0), free: field(1), used: field(2), reserved: 0 };
    }
    info.writeUInt32LE(MEMORY_V2_BYTES | (2 << 24));
    await this.must('nvmlDeviceGetMemoryInfo_v2', await this.device(index), info);
    return { total: field(1), reserved: field(2), free: field(3), used: field(4) };
  }

  /** One of the card's process lists, in the given version of the call. */
  async processes(index: number = 0, list: string = 'Compute', version: 1 | 2 | 3 = 3): Promise<NvmlProcess[]> {
    const name = `nvmlDeviceGet${list}RunningProcesses${version === 1 ? '' : `_v${version}`}`;
    const [device, entryBytes, count] = [await this.device(index), version === 1 ? 16 : 24, Buffer.alloc(4)];
    let entries: Buffer;
    let status: number;
    do {
      count.writeUInt32LE(count.readUInt32LE() + 16);
      entries = Buffer.alloc(count.readUInt32LE() * entryBytes);
      status = await this.call(name, device, count, entries);
    } while (status === INSUFFICIENT_SIZE);
    if (status !== 0) throw new VgpuError('FAILED', `${name} failed with error ${status}`);
    return Array.from({ length: count.readUInt32LE() }, (_, i): NvmlProcess => {
      const bytes: bigint = entries.readBigInt64LE(i * entryBytes + 8);
      return { pid: entries.readUInt32LE(i * entryBytes), bytes: Math.max(Number(bytes), 0) };
    });
  }

  private start(): Promise<bigint> {
    this.started ??= this.must('nvmlInit_v2');
    return this.started;
  }
}
