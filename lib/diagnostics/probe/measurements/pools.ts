// Stream-ordered memory: pools and graphs.

import { MiB } from '../../../harness';
import { buildGraph, CU, createPool, createStream, instantiate, keepInPool, OUT } from '../../../harness/agent';
import { isAbout, meter, roundUp } from '../meters';
import type { Measurement } from '../processes';

interface Held {
  /** By the pool's or the graphs' own attribute. */
  reservedBytes: number;
  takenBytes: number;
}

export const pools: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const [stream, pool] = [await createStream(cuda), await createPool(cuda)];
  const take = (bytes: number): Promise<bigint> => cuda.must('cuMemAllocFromPoolAsync', OUT, bytes, pool, stream);
  const give = (block: bigint): Promise<bigint> => cuda.must('cuMemFreeAsync', block, stream);
  const synchronize = (): Promise<bigint> => cuda.must('cuStreamSynchronize', stream);
  await give(await take(1)); // the first use may set up more than the pool
  await synchronize();
  await cuda.must('cuMemPoolTrimTo', pool, 0);
  const taken = await meter(cuda);
  const held = async (when: string): Promise<Held> => {
    const reserved = await cuda.must('cuMemPoolGetAttribute', pool, CU.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, OUT);
    return record.reading(when, { reservedBytes: Number(reserved), takenBytes: await taken() });
  };

  await keepInPool(cuda, pool);
  const first = await take(1);
  const step = (await held('withOneByte')).reservedBytes;
  record.knob('poolStepBytes', step);
  const second = await take(2 * step + 1);
  const grown = await held('withTwoStepsMore');
  record.compare('stepsHeldForOneByteAndTwoStepsMore', grown.reservedBytes / step, 3);
  record.compare('reserveComesFromTheCard', isAbout(grown.takenBytes, grown.reservedBytes), true);
  for (const block of [first, second]) await give(block);
  await synchronize();
  record.compare('keepsUpToThreshold', (await held('freedUnderThreshold')).reservedBytes === grown.reservedBytes, true);
  await cuda.must('cuMemPoolTrimTo', pool, 0);
  record.compare('trimFreesAtOnce', (await held('trimmed')).takenBytes < step / 2, true);

  await keepInPool(cuda, pool, 0);
  await give(await take(2 * step));
  record.compare('keepsUntilSynchronize', (await held('freed')).takenBytes >= step, true);
  await synchronize();
  record.compare('shrinksAtSynchronize', (await held('synchronized')).takenBytes < step / 2, true);
};

export const crossFrees: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const stream = await createStream(cuda);
  const bytes = 64 * MiB;
  const plain = await cuda.must('cuMemAlloc_v2', OUT, bytes);
  const taken = await meter(cuda);
  record.compare('freeAsyncOfPlainStatus', await cuda.call('cuMemFreeAsync', plain, stream), 0);
  record.reading('changeBeforeSynchronizeBytes', await taken());
  await cuda.must('cuStreamSynchronize', stream);
  record.compare('freeAsyncOfPlainFrees', isAbout(-record.reading('changeBytes', await taken()), bytes), true);
  const pooled = await cuda.must('cuMemAllocAsync', OUT, bytes, stream);
  await cuda.must('cuStreamSynchronize', stream);
  record.compare('freeOfPooledStatus', await cuda.free(pooled), 0);
};

export const graphs: Measurement = async (processes, record): Promise<void> => {
  const { cuda } = await processes.start();
  const stream = await createStream(cuda);
  const taken = await meter(cuda);
  const held = async (when: string): Promise<Held> => {
    await cuda.must('cuStreamSynchronize', stream);
    const reserved = await cuda.must('cuDeviceGetGraphMemAttribute', 0, CU.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, OUT);
    return record.reading(when, { reservedBytes: Number(reserved), takenBytes: await taken() });
  };
  /** Returns what the graph held once it had run. */
  const run = async (name: string, bytes: number): Promise<number> => {
    const { graph, value: address } = await buildGraph(cuda, bytes);
    const executable = await instantiate(cuda, graph);
    const instantiated = await held(`${name}.instantiated`);
    await cuda.must('cuGraphUpload', executable, stream);
    const uploaded = await held(`${name}.uploaded`);
    await cuda.must('cuGraphLaunch', executable, stream);
    const launched = await held(`${name}.launched`);
    await cuda.must('cuMemFreeAsync', address, stream);
    const freed = await held(`${name}.freed`);
    await cuda.must('cuDeviceGraphMemTrim', 0);
    const trimmed = await held(`${name}.trimmed`);
    const reservedAt = instantiated.reservedBytes ? 'instantiation' : uploaded.reservedBytes ? 'upload' : 'launch';
    record.compare(`${name}.reservedAt`, reservedAt, 'upload');
    record.compare(`${name}.keptOnceFreed`, freed.reservedBytes === launched.reservedBytes, true);
    record.compare(
      `${name}.trimFreesAtOnce`,
      isAbout(freed.takenBytes - trimmed.takenBytes, freed.reservedBytes),
      true,
    );
    return launched.reservedBytes;
  };
  const step = await run('oneByte', 1);
  record.knob('graphStepBytes', step);
  const modelled = roundUp(roundUp(2 * step + 1, record.knobs.pageBytes ?? 1), step);
  record.compare('reservedForTwoStepsAndAByte', await run('twoStepsAndAByte', 2 * step + 1), modelled);
};
