// NVML's figure for each process. A card's own use runs some MiB above their sum, and moves with other programs.
import type { Nvml } from '../agent';

/** Bytes by PID, less the processes that have no figure. One that is in both lists has its whole figure in each. */
export async function processFigures(nvml: Nvml, card: number): Promise<Map<number, number>> {
  const lists = await Promise.all(['Compute', 'Graphics'].map((list) => nvml.processes(card, list).catch(() => [])));
  return new Map(lists.flat().flatMap(({ pid, bytes }): [number, number][] => (bytes ? [[pid, bytes]] : [])));
}
