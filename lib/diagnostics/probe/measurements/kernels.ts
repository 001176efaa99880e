// When a kernel is loaded, and how two processes' kernels share the card's time.
import { setTimeout as sleep } from 'node:timers/promises';
import { VgpuError } from '../../../core/errors';
import { MiB } from '../../../harness';
import { type Argument, CU, type Cuda, createStream, keep, OUT, words } from '../../../harness/agent';
import { entryOf, median, meter, mustTime, quantile } from '../meters';
import type { Measurement, Monitor } from '../processes';
import type { Recorder } from '../recorder';

const HEADER = '.version 6.3\n.target sm_52\n.address_size 64\n';

/** Runs for `ns` of its own time: a step of over 100 microseconds in the card's clock was another process's. */
const SPIN_PTX = `${HEADER}.visible .entry spin(.param .u64 ns) {
  .reg .pred %test;
  .reg .u64 %before, %now, %step;
  .reg .s64 %left;
  ld.param.s64 %left, [ns];
  mov.u64 %before, %globaltimer;
again:
  mov.u64 %now, %globaltimer;
  sub.u64 %step, %now, %before;
  mov.u64 %before, %now;
  setp.gt.u64 %test, %step, 100000;
  @!%test sub.s64 %left, %left, %step;
  setp.gt.s64 %test, %left, 0;
  @%test bra again;
  ret;
}
`;

const VARIABLE_BYTES = 64 * MiB;

const VARIABLE_PTX = `${HEADER}.visible .global .align 8 .b8 ballast[${VARIABLE_BYTES}];
.visible .entry store(.param .u64 value) {
  .reg .u64 %value;
  ld.param.u64 %value, [value];
  st.global.u64 [ballast], %value;
  ret;
}
`;

/** The arguments of cuLaunchKernel, for one thread and one parameter. */
async function launchOf(cuda: Cuda, kernel: bigint, stream: bigint, parameter: number): Promise<Argument[]> {
  const parameters = await keep(cuda.caller, words(await keep(cuda.caller, words(parameter))));
  return [kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, null];
}

interface Step {
  us: number;
  bytes: number;
}

type Loading = Record<'load' | 'getFunction' | 'firstLaunch' | 'secondLaunch', Step>;

async function loadAndLaunch(cuda: Cuda, stream: bigint, ptx: string, name: string): Promise<Loading> {
  const step = async (call: string, ...args: Argument[]): Promise<Step> => {
    const taken = await meter(cuda);
    const us = await mustTime(cuda, call, ...args);
    await cuda.must('cuStreamSynchronize', stream);
    return { us, bytes: await taken() };
  };
  const out = Buffer.alloc(8);
  const load = await step('cuModuleLoadData', out, ptx);
  const getFunction = await step('cuModuleGetFunction', out, out.readBigUInt64LE(), name);
  const launch = await launchOf(cuda, out.readBigUInt64LE(), stream, 0);
  const firstLaunch = await step('cuLaunchKernel', ...launch);
  return { load, getFunction, firstLaunch, secondLaunch: await step('cuLaunchKernel', ...launch) };
}

export const modules: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const tells = (await cuda.address('cuModuleGetLoadingMode')) !== 0n;
  const mode = tells ? Number(await cuda.must('cuModuleGetLoadingMode', OUT)) : undefined;
  record.knob('lazyLoading', mode === CU.CU_MODULE_LAZY_LOADING);
  const stream = await createStream(cuda);
  // The first module pays for whatever the driver sets up once.
  record.reading('firstModule', await loadAndLaunch(cuda, stream, SPIN_PTX, 'spin'));
  const small = record.reading('secondModule', await loadAndLaunch(cuda, stream, SPIN_PTX, 'spin'));
  record.knob('moduleBytes', small.load.bytes + small.getFunction.bytes);
  record.knob('firstLaunchBytes', small.firstLaunch.bytes);

  const large = record.reading('moduleWithVariable', await loadAndLaunch(cuda, stream, VARIABLE_PTX, 'store'));
  const steps = Object.keys(large) as (keyof Loading)[];
  const found = steps.find((step): boolean => large[step].bytes - small[step].bytes >= VARIABLE_BYTES / 2);
  record.observe('variableTakenAt', found ?? 'never');
};

const NS_PER_US = 1000;
const [KERNELS, KERNEL_US] = [400, 200];
/** The neighbour's work outlasts the measurement, in kernels too short for a display's watchdog. */
const [NEIGHBOUR_KERNELS, LONG_KERNEL_US] = [300, 50_000];

async function spinner(cuda: Cuda, stream: bigint): Promise<(us: number) => Promise<Argument[]>> {
  const kernel = await cuda.must(
    'cuModuleGetFunction',
    OUT,
    await cuda.must('cuModuleLoadData', OUT, SPIN_PTX),
    'spin',
  );
  return (us: number): Promise<Argument[]> => launchOf(cuda, kernel, stream, us * NS_PER_US);
}

/** Makes the calls in order, without waiting for each answer. */
async function enqueue(cuda: Cuda, calls: [string, ...Argument[]][]): Promise<void> {
  for (const [name] of calls) await cuda.address(name);
  await Promise.all(calls.map(([name, ...args]): Promise<bigint> => cuda.must(name, ...args)));
}

/** The microseconds between the ends of short kernels, which queue up behind a long one. */
async function timeKernels(cuda: Cuda): Promise<number[]> {
  const stream = await createStream(cuda);
  const spin = await spinner(cuda, stream);
  const [long, short] = [await spin(LONG_KERNEL_US), await spin(KERNEL_US)];
  const create = (): Promise<bigint> => cuda.must('cuEventCreate', OUT, 0);
  const events = await Promise.all(Array.from({ length: KERNELS + 1 }, create));
  await enqueue(
    cuda,
    events.flatMap((event, i): [string, ...Argument[]][] => [
      ['cuLaunchKernel', ...(i === 0 ? long : short)],
      ['cuEventRecord', event, stream],
    ]),
  );
  await cuda.must('cuStreamSynchronize', stream);
  const between = async (end: bigint, i: number): Promise<number> => {
    const ms = Buffer.alloc(4);
    await cuda.must('cuEventElapsedTime', ms, events[i] as bigint, end);
    return Math.round(ms.readFloatLE() * 1000);
  };
  return Promise.all(events.slice(1).map(between));
}

/** `nvmlProcessUtilizationSample_t`: its size, and where its share of the multiprocessors lies. */
const [SAMPLE_BYTES, SAMPLE_SHARE] = [32, 16];
const MOST_SAMPLES = 256;
const NVML_ERROR_NOT_FOUND = 6;

async function sample({ nvml, device }: Monitor, record: Recorder, ownPid: number, listedPid?: number): Promise<void> {
  // A card takes up to a second to publish its first sample.
  for (let tries = 0; tries < 15; tries++, await sleep(100)) {
    const [bytes, count] = [Buffer.alloc(MOST_SAMPLES * SAMPLE_BYTES), words(MOST_SAMPLES)];
    const status = await nvml.call('nvmlDeviceGetProcessUtilization', device, bytes, count, 0);
    record.observe('samplesStatus', status);
    if (status !== 0 && status !== NVML_ERROR_NOT_FOUND) return;
    const samples = Array.from(
      { length: status ? 0 : count.readUInt32LE() },
      (_, i): { pid: number; percent: number } => ({
        pid: bytes.readUInt32LE(i * SAMPLE_BYTES),
        percent: bytes.readUInt32LE(i * SAMPLE_BYTES + SAMPLE_SHARE),
      }),
    ).filter(({ percent }): boolean => percent > 0);
    if (samples.length === 0) continue;
    const has = (wanted?: number): boolean => samples.some(({ pid }): boolean => pid === wanted);
    record.reading('samples', samples);
    return record.observe('samplePids', has(ownPid) ? 'own' : has(listedPid) ? 'as listed' : 'other');
  }
}

export const slicing: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const monitor = await processes.monitor(cuda).catch((): undefined => undefined);
  const before = (await monitor?.list()) ?? [];
  const neighbour = await processes.start();
  const listed = entryOf(neighbour.pid, before, (await monitor?.list()) ?? []);
  const stream = await createStream(neighbour.cuda);
  const long = await (await spinner(neighbour.cuda, stream))(LONG_KERNEL_US);
  await enqueue(neighbour.cuda, Array(NEIGHBOUR_KERNELS).fill(['cuLaunchKernel', ...long]));

  const intervals = await timeKernels(cuda);
  if ((await neighbour.cuda.call('cuStreamQuery', stream)) === 0)
    throw new VgpuError('FAILED', "the neighbour's kernels ended too soon");
  // Most kernels run undisturbed. One that takes far longer has waited out a slice of the neighbour's.
  const usualUs = record.reading('usualIntervalUs', quantile(intervals, 0.1));
  const waits = intervals.map((us): number => us - usualUs).filter((us): boolean => us > KERNEL_US);
  record.reading('waitsUs', waits.slice(0, 64));
  record.observe('sharePercent', Math.round((100 * KERNELS * usualUs) / intervals.reduce((a, b): number => a + b)));
  record.compare('processesTakeTurns', waits.length >= 2, true);
  if (waits.length >= 2) record.knob('sliceUs', median(waits));
  if (monitor) await sample(monitor, record, neighbour.pid, listed?.pid);
};
