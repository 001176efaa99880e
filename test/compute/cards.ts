// For tests of a compute share on one card of two.
import { expect } from 'vitest';
import type { Cuda } from '../../lib/harness/agent';
import { kernel, type Machine } from '../support';

export const [CAPPED, FREE] = [0, 1];

export function cap(m: Machine, compute: number | string, device = CAPPED) {
  return m.cli('set-limit', '--compute', `${compute}`, '--device', `${device}`);
}

export function count(m: Machine, call: string) {
  const fault = m.fault({ call, action: 'count', times: 0 });
  return () => fault().seen;
}

/** Gives a launch of a short kernel, in the context that is current now. */
export async function launcher(cuda: Cuda, stream: bigint | null = null) {
  const spin = await kernel(cuda, 'spin');
  return () => spin(stream, 1000);
}

/** Makes a context current that the driver has made by a call that no hook saw. */
export async function enterUnseen(cuda: Cuda, device: number, kind: 'primary' | 'created') {
  const [name, ...flags] = kind === 'primary' ? ['cuDevicePrimaryCtxRetain'] : ['cuCtxCreate_v2', 0];
  await cuda.must('cuInit', 0);
  const unhooked = (await cuda.caller.call('vgpu_unhooked', await cuda.address(name as string))).value;
  const handle = Buffer.alloc(8);
  expect((await cuda.caller.call(unhooked, handle, ...flags, device)).status).toBe(0);
  await cuda.must('cuCtxSetCurrent', handle.readBigUInt64LE());
}
