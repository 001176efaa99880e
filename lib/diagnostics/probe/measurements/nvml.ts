// What NVML supports on this card, and what its queries cost.
import { type Argument, keep, type Library, OUT, RTLD_NOW, words } from '../../../harness/agent';
import { median, timed } from '../meters';
import type { Measurement, Monitor } from '../processes';
import type { Recorder } from '../recorder';

const RECOVERY_ACTIONS = ['none', 'reset', 'reboot', 'drainP2p', 'drainAndReset'] as const;
const FIELD_RECOVERY_ACTION = 230;
/** `nvmlFieldValue_t`: its size, and where its status and its value lie. */
const [FIELD_BYTES, FIELD_STATUS, FIELD_VALUE] = [40, 28, 32];
const INIT_FLAG_NO_ATTACH = 2;
const RTLD_NOLOAD = 4;
const ROUNDS = 15;
/** Room for this many processes. The agent takes time to decode a buffer, so its copy is made once. */
const [LISTED, PROCESS_INFO_BYTES] = [256, 24];

/** The least time of a call, which a busy host can't have added to. */
async function costOf(record: Recorder, library: Library, name: string, args: () => Argument[]): Promise<number> {
  const times: number[] = [];
  let status = 0;
  while (times.length < ROUNDS) {
    const round = await timed(library, name, ...args());
    times.push(round.us);
    status = round.status;
  }
  return record.reading(name, { status, leastUs: Math.min(...times), medianUs: median(times) }).leastUs;
}

async function findSupport({ nvml, device }: Monitor, record: Recorder): Promise<void> {
  const events = await nvml.attempt('nvmlDeviceGetSupportedEventTypes', device, OUT);
  record.knob('events', record.reading('eventTypes', Number(events.value)) !== 0);
  record.knob('ecc', (await nvml.attempt('nvmlDeviceGetTotalEccErrors', device, 0, 0, OUT)).status === 0);
  record.knob('utilization', (await nvml.attempt('nvmlDeviceGetUtilizationRates', device, OUT)).status === 0);

  const field = Buffer.alloc(FIELD_BYTES);
  field.writeUInt32LE(FIELD_RECOVERY_ACTION);
  const status = (await nvml.call('nvmlDeviceGetFieldValues', device, 1, field)) || field.readUInt32LE(FIELD_STATUS);
  const { value } = record.reading('recoveryAction', { status, value: field.readUInt32LE(FIELD_VALUE) });
  const action = status === 0 ? RECOVERY_ACTIONS[value] : 'unsupported';
  if (action) record.knob('recoveryAction', action);
  else record.misfit(`the recovery action is ${value}, which the simulator lacks`);
}

/** Drivers from r615 keep limits for each cgroup. This only reads those of the root that this process sees. */
async function readLimits({ nvml, device }: Monitor): Promise<unknown> {
  if ((await nvml.address('nvmlDeviceGetMemoryLimits_v1')) === 0n) return 'absent';
  const limits = words(await keep(nvml.caller, Buffer.from('/sys/fs/cgroup\0')), 0, 0, 0);
  const status = await nvml.call('nvmlDeviceGetMemoryLimits_v1', device, limits);
  const [softBytes, hardBytes, usedBytes] = [8, 16, 24].map((at): number => Number(limits.readBigUInt64LE(at)));
  return { status, softBytes, hardBytes, usedBytes };
}

export const nvmlQueries: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const monitor = await processes.monitor(cuda);
  const { nvml, device } = monitor;
  await findSupport(monitor, record);

  const entries = await keep(nvml.caller, Buffer.alloc(LISTED * PROCESS_INFO_BYTES));
  const list = (): Argument[] => [device, words(LISTED), entries];
  // A call that stays out of the kernel shows what the timing itself costs.
  const floorUs = await costOf(record, nvml, 'nvmlErrorString', (): Argument[] => [0]);
  const memoryUs = await costOf(record, nvml, 'nvmlDeviceGetMemoryInfo', (): Argument[] => [device, entries]);
  const listUs = await costOf(record, nvml, 'nvmlDeviceGetComputeRunningProcesses_v3', list);
  record.knob('nvmlLatencyUs', Math.max(0, memoryUs - floorUs));
  record.knob('nvmlListUs', Math.max(0, listUs - memoryUs));
  await costOf(record, nvml, 'nvmlDeviceGetGraphicsRunningProcesses_v3', list);
  await costOf(record, nvml, 'nvmlDeviceGetUtilizationRates', (): Argument[] => [device, entries]);
  await costOf(record, nvml, 'nvmlDeviceGetProcessUtilization', (): Argument[] => [
    device,
    entries,
    words(LISTED / 2),
    0,
  ]);
  await costOf(record, cuda, 'cuMemGetInfo_v2', (): Argument[] => [Buffer.alloc(8), Buffer.alloc(8)]);

  if (record.knobs.nvmlMemory)
    record.observe('nvmlFreeLessCudaFreeBytes', (await monitor.memory()).free - (await cuda.memoryInfo()).free);
  record.observe('memoryLimits', await readLimits(monitor));
};

export const nvmlStart: Measurement = async (processes, record): Promise<void> => {
  const plain = processes.spawn();
  record.reading('plain', await timed(plain.nvml, 'nvmlInit_v2'));
  record.observe('cards', Number(await plain.nvml.must('nvmlDeviceGetCount_v2', OUT)));
  record.observe('loadsCuda', (await plain.call('dlopen', 'libcuda.so.1', RTLD_NOW | RTLD_NOLOAD)).value !== 0n);

  const { nvml } = processes.spawn();
  record.reading('noAttach', await timed(nvml, 'nvmlInitWithFlags', INIT_FLAG_NO_ATTACH));
  const { status, value } = await nvml.attempt('nvmlDeviceGetCount_v2', OUT);
  record.observe('cardsUnderNoAttach', status === 0 ? Number(value) : `error ${status}`);
};
