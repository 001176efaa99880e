import { type Cuda, OUT } from '../../lib/harness/agent';
import { words } from './structs';

/** Gives a function that launches one of the simulator's kernels with these parameters. */
export async function kernel(cuda: Cuda, name: 'spin' | 'meet') {
  const handle = await cuda.must('cuModuleGetFunction', OUT, await cuda.must('cuModuleLoadData', OUT, 'any'), name);
  const memory = (await cuda.caller.call('malloc', 32)).value;
  return async (stream: bigint | null, ...values: number[]) => {
    await cuda.caller.call('memcpy', memory, words(...values), 8 * values.length);
    const parameters = words(...values.map((_, i) => memory + BigInt(8 * i)));
    await cuda.must('cuLaunchKernel', handle, 1, 1, 1, 1, 1, 1, 0, stream, parameters, null);
  };
}
