// NVML's figure for each process. A card's own use runs some MiB above their sum, and moves with other programs.
import type { Nvml } from '../agent';

const PROCESS_LISTS = ['nvmlDeviceGetComputeRunningProcesses_v3', 'nvmlDeviceGetGraphicsRunningProcesses_v3'];
const PROCESS_INFO_BYTES = 24;
const PROCESSES_MAX = 1280;
const NOT_AVAILABLE = 2n ** 64n - 1n;

/** Bytes by PID, less the processes that have no figure. One that is in both lists has its whole figure in each. */
export async function processFigures(nvml: Nvml, card: number): Promise<Map<number, number>> {
  const figures = new Map<number, number>();
  const device = await nvml.device(card);
  for (const list of PROCESS_LISTS) {
    const count = Buffer.alloc(4);
    count.writeUInt32LE(PROCESSES_MAX);
    const infos = Buffer.alloc(PROCESSES_MAX * PROCESS_INFO_BYTES);
    if ((await nvml.address(list)) === 0n || (await nvml.call(list, device, count, infos)) !== 0) continue;
    for (let at = 0; at < count.readUInt32LE() * PROCESS_INFO_BYTES; at += PROCESS_INFO_BYTES) {
      const bytes = infos.readBigUInt64LE(at + 8);
      if (bytes > 0n && bytes !== NOT_AVAILABLE) figures.set(infos.readUInt32LE(at), Number(bytes));
    }
  }
  return figures;
}
