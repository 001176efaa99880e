// Runs before `npm run test:gpu`, so that a machine with no GPU fails once and clearly, and never passes by skipping.
import { Agent } from '../../lib/harness/agent';
import { agentPath, testEnvironment } from '../support/target';

export default async function requireGpu(): Promise<void> {
  const agent = new Agent({ program: agentPath, env: testEnvironment() });
  try {
    await agent.cuda.start();
    await agent.nvml.memory();
  } catch (error) {
    throw new Error(
      `npm run test:gpu needs an NVIDIA GPU whose memory NVML reports, and found none (${(error as Error).message}). ` +
        'Check that nvidia-smi works here, or run `npm test`, which uses the simulator.',
    );
  } finally {
    await agent.stop();
  }
}
