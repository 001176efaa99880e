// Whether a process can move its own memory to the host, and bring it back.

import { MiB } from '../../../harness';
import { CU, OUT, pack } from '../../../harness/agent';
import { meter, timed, touch } from '../meters';
import type { Measurement } from '../processes';

const BYTES = 128 * MiB;
const MANAGED_BYTES = MiB;
const PATTERN = 0x5a;

export const checkpoint: Measurement = async (processes, record): Promise<void> => {
  const [{ pid, cuda }, witness] = await Promise.all([processes.start(), processes.start()]);
  /** False if a step fails. If one crashes or hangs, the observation says which. */
  const roundTrip = async (name: string): Promise<boolean> => {
    const taken = await meter(witness.cuda);
    for (const step of ['Lock', 'Checkpoint', 'Restore', 'Unlock']) {
      record.observe(name, `stopped at ${step}`);
      // The four steps' arguments have one size, and zeros are the defaults.
      const args = pack('CUcheckpointLockArgs', step === 'Lock' ? { timeoutMs: 5000 } : {});
      const result = await timed(cuda, `cuCheckpointProcess${step}`, pid, args);
      const { changeBytes } = record.reading(`${name}.${step}`, { ...result, changeBytes: await taken() });
      if (result.status !== 0) return false;
      if (step === 'Checkpoint') record.compare(`${name}.freesTheCard`, -changeBytes >= BYTES, true);
    }
    record.observe(name, 'restored');
    return true;
  };

  const block = await cuda.must('cuMemAlloc_v2', OUT, BYTES);
  await touch(cuda, block, BYTES, PATTERN);
  record.knob('checkpoint', false);
  if ((await cuda.address('cuCheckpointProcessLock')) === 0n) return record.observe('plain', 'absent');
  if (!(await roundTrip('plain'))) return;
  await touch(cuda, block, 1, PATTERN);
  record.knob('checkpoint', true);
  if ((await cuda.address('cuMemcpyDtoH_v2')) !== 0n) {
    const last = await cuda.attempt('cuMemcpyDtoH_v2', OUT, block + BigInt(BYTES - 1), 1);
    record.observe('keepsContents', Number(last.value) === PATTERN);
  }

  if ((await cuda.memoryInfo()).free < BYTES) return; // never ask for more managed memory than is free
  const managed = await cuda.must('cuMemAllocManaged', OUT, MANAGED_BYTES, CU.CU_MEM_ATTACH_GLOBAL);
  await touch(cuda, managed, MANAGED_BYTES, PATTERN);
  await roundTrip('withManaged');
};
