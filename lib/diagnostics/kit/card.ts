// The card that a run is on, found before any stage starts.
import { VgpuError } from '../../core/errors';
import { readCardFacts, refuseToLeaveLimit, type Sandbox } from '../../harness';
import { type Agent, withAgent } from '../../harness/agent';
import type { KitCard } from './types';

/** With two processes, since a container may show one PID for all of its own. */
async function hasOwnFigures(sandbox: Sandbox, agents: Agent[]): Promise<boolean> {
  await Promise.all(agents.map((agent) => agent.cuda.start()));
  const figures = await sandbox.judge().figures();
  return agents.every(({ pid }) => figures.has(pid));
}

async function isSimulator(agent: Agent): Promise<boolean> {
  return (await agent.cuda.address('vgpuSimCardBytes')) !== 0n;
}

export async function findCard(sandbox: Sandbox): Promise<KitCard> {
  const { env, machine } = sandbox;
  refuseToLeaveLimit(sandbox.target, 'the kit', 'Run it where no shim is preloaded.');
  const card = await readCardFacts(sandbox);
  if (card.index !== 0) {
    throw new VgpuError(
      'USAGE',
      `the kit uses nvidia-smi's first card, but CUDA_VISIBLE_DEVICES picks card ${card.index}. Unset it, or give a container that card alone.`,
    );
  }
  if (!machine && (await withAgent({ env }, isSimulator))) {
    throw new VgpuError('USAGE', 'the driver here is the simulator. Take it off LD_LIBRARY_PATH, or add --simulate.');
  }
  const ownFigures = await withAgent({ env }, (a) => withAgent({ env }, (b) => hasOwnFigures(sandbox, [a, b])));
  return { ...card, ownFigures };
}
