// Which card and driver this is, and its size by CUDA and by NVML.

import { MiB } from '../../../harness';
import { CU, OUT } from '../../../harness/agent';
import type { Measurement } from '../processes';

const SIMULATOR_NAME = 'Simulated GPU';
const NVML_ERROR_NOT_SUPPORTED = 3;

export const card: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = processes.spawn();
  await cuda.must('cuInit', 0);
  const name = await cuda.name();
  const cudaBytes = record.reading('cudaTotalBytes', await cuda.totalMemory());
  const origin = name === SIMULATOR_NAME ? 'recorded on the simulator' : 'recorded';
  record.card({ name, origin, description: `${name}, as the probe found it.`, cardBytes: cudaBytes });
  record.knob('cudaVersion', Number(await cuda.must('cuDriverGetVersion', OUT)));
  record.observe(
    'integrated',
    (await cuda.must('cuDeviceGetAttribute', OUT, CU.CU_DEVICE_ATTRIBUTE_INTEGRATED, 0)) !== 0n,
  );

  const { nvml, device, memory } = await processes.monitor(cuda);
  record.observe('driverVersion', await nvml.driverVersion());
  const status = await nvml.call('nvmlDeviceGetMemoryInfo', device, Buffer.alloc(24));
  record.knob('nvmlMemory', status !== NVML_ERROR_NOT_SUPPORTED);
  if (status === NVML_ERROR_NOT_SUPPORTED) return;
  record.reading('nvmlMemoryV1', await memory(1));
  const { total, reserved } = record.reading('nvmlMemoryV2', await memory());
  const showsAll = total >= cudaBytes;
  const reservedBytes = showsAll ? total - cudaBytes : reserved;
  record.knob('nvmlTotalBytes', showsAll ? 0 : total);
  record.knob('reservedBytes', reservedBytes);
  record.card({ cardBytes: cudaBytes + reservedBytes });
  record.compare('cudaTotalIsNvmlLessReserved', Math.abs(reserved - reservedBytes) <= 2 * MiB, true);
};
