// `npm start`: two processes share a limit, one is refused, and `status` shows it.
import { execFileSync } from 'node:child_process';
import { tryListCards } from '../core/cards';
import { VgpuError } from '../core/errors';
import { cliPath } from '../core/paths';
import { formatSize } from '../core/text';
import { MiB, type Sandbox, withSandbox } from '../harness';
import { CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Cuda } from '../harness/agent/cuda';
import { readGroup } from '../quota/groups';
import { print, reportError } from './output';

const ROOM_BYTES: number = 1024 * MiB;
const BLOCK_BYTES: number = 600 * MiB;
const ANSWERS: Record<number, string> = {
  [CUDA_SUCCESS]: 'granted',
  [CUDA_ERROR_OUT_OF_MEMORY]: 'refused (CUDA_ERROR_OUT_OF_MEMORY)',
};

async function ask(name: string, cuda: Cuda, expected: number): Promise<bigint> {
  const { status, value } = await cuda.alloc(BLOCK_BYTES);
  const answer: string = ANSWERS[status] ?? `error ${status}`;
  print(`${name} asks for ${formatSize(BLOCK_BYTES)}: ${answer}`);
  if (status === expected) return value;
  throw new VgpuError(
    'FAILED',
    "that is not what should happen. The card may be full; 'bin/vgpu-ctl doctor' checks this machine.",
  );
}

async function demo(sandbox: Sandbox): Promise<void> {
  // A home and a group of its own, so that the user's limits are neither used nor changed.
  const noLedger = { VGPU_LEDGER: '', CUDA_DEVICE_MEMORY_SHARED_CACHE: '' };
  const env: NodeJS.ProcessEnv = { ...sandbox.env, ...noLedger, VGPU_HOME: sandbox.folder, VGPU_GROUP: 'demo' };
  const { cards, error } = tryListCards({});
  const simulate: boolean = error !== undefined;
  const flags: string[] = simulate ? ['--simulate'] : [];
  const show = (...args: string[]): void => {
    print(`\n$ vgpu-ctl ${[...args, ...flags].join(' ')}`);
    print(execFileSync(cliPath, [...args, ...flags], { env, encoding: 'utf8' }));
  };
  print(
    simulate
      ? 'There is no usable NVIDIA GPU here, so this runs on the SIMULATOR.'
      : `Running on a GPU: ${cards[0]?.name}.`,
  );

  print(`\n$ vgpu-ctl run ${[...flags, '--', 'PROGRAM'].join(' ')}    # twice, as A and B; each makes a CUDA context`);
  const start = async (): Promise<Cuda> => {
    const cuda: Cuda = new Cuda(sandbox.agent({ env, prefix: [cliPath, 'run', ...flags, '--'] }));
    await cuda.start(0);
    return cuda;
  };
  const a: Cuda = await start();
  const b: Cuda = await start();

  // What a context costs depends on the card, so the limit is room above the two.
  const held: number = Math.max(...readGroup({ env, simulate }).cards.map(({ usedBytes }) => usedBytes));
  print(`The two contexts take ${formatSize(held)}. Give them ${formatSize(ROOM_BYTES)} more, between them:`);
  show('set-limit', `${Math.ceil((held + ROOM_BYTES) / MiB)}MiB`);

  const { total, free } = await a.memoryInfo();
  print(`A now sees a card of ${formatSize(total)}, with ${formatSize(free)} free`);
  const block: bigint = await ask('A', a, CUDA_SUCCESS);
  await ask('B', b, CUDA_ERROR_OUT_OF_MEMORY);
  await a.free(block);
  print(`A frees its ${formatSize(BLOCK_BYTES)}`);
  await ask('B', b, CUDA_SUCCESS);
  show('status');
  print(`Next, your own program: bin/vgpu-ctl run ${[...flags, '--memory 8GiB -- python train.py'].join(' ')}`);
}

withSandbox({ inherit: true }, demo).catch((error: unknown) => {
  process.exitCode = reportError(error);
});
