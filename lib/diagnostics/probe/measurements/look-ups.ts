// The habits of cuGetProcAddress. All of this comes before cuInit, as it may in the CUDA runtime.
import { CU, PER_THREAD_STREAM, words } from '../../../harness/agent';
import type { Measurement } from '../processes';

const UNTOUCHED = 1n;
const SYMBOL_NOT_FOUND = 1;

export const lookUps: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = processes.spawn();
  const address = Buffer.alloc(8);
  const ask = (name: string, version: number, flags: number = 0, why: Buffer | null = null): Promise<number> => {
    words(UNTOUCHED).copy(address);
    return cuda.call('cuGetProcAddress_v2', name, address, version, flags, why);
  };
  const gave = async (name: string): Promise<boolean> => address.readBigUInt64LE() === (await cuda.address(name));

  record.compare('statusBeforeInitWithNullResult', await ask('cuMemAlloc', 12000), 0);
  record.compare('givesTheExport', await gave('cuMemAlloc_v2'), true);
  await ask('cuLaunchKernel', 12000, PER_THREAD_STREAM);
  record.compare('givesThePerThreadExport', await gave('cuLaunchKernel_ptsz'), true);
  await ask('cuGetProcAddress', 12000);
  record.compare('givesItself', await gave('cuGetProcAddress_v2'), true);

  const why = Buffer.alloc(4);
  record.compare('unknownName.status', await ask('cuNoSuchCall', 12000, 0, why), 0);
  record.compare('unknownName.givesNull', address.readBigUInt64LE() === 0n, true);
  record.compare('unknownName.result', why.readInt32LE(), SYMBOL_NOT_FOUND);
  record.compare('newerVersion.status', await ask('cuMemAlloc', 99000), CU.CUDA_ERROR_INVALID_VALUE);
  record.compare('newerVersion.writesNothing', address.readBigUInt64LE() === UNTOUCHED, true);
};
