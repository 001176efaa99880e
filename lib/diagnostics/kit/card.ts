// The card that a run is on, found before any stage starts.

import { VgpuError } from '../../core/errors';
import { Agent, Cuda, Nvml } from '../../harness/agent';
import { processFigures, withBed } from '../../harness/bed';
import { refuseToLeaveLimit } from '../repro/enclosure';
import { withAgent } from '../repro/stage';
import type { KitCard } from './types';

/** With two processes, since a sandbox may show one PID for all of its own. */
async function hasOwnFigures(first: Agent, second: Agent): Promise<boolean> {
  await Promise.all([new Cuda(first).start(), new Cuda(second).start()]);
  const figures = await processFigures(new Nvml(first), 0);
  return figures.has(first.pid) && figures.has(second.pid);
}

async function isSimulator(agent: Agent): Promise<boolean> {
  return (await new Cuda(agent).address('vgpuSimCardBytes')) !== 0n;
}

export async function findCard(simulate: boolean): Promise<KitCard> {
  refuseToLeaveLimit({ simulate }, 'the kit', 'Run it where no shim is preloaded.');
  const probe = await withBed({}, (bed) => bed.probe());
  if (probe.index !== 0) {
    throw new VgpuError(
      'USAGE',
      `the kit uses nvidia-smi's first card, but CUDA_VISIBLE_DEVICES picks card ${probe.index}. Unset it, or give a container that card alone.`,
    );
  }
  if (!simulate && (await withAgent({}, isSimulator))) {
    throw new VgpuError('USAGE', 'the driver here is the simulator. Take it off LD_LIBRARY_PATH, or add --simulate.');
  }
  const ownFigures = await withAgent({}, (first) => withAgent({}, (second) => hasOwnFigures(first, second)));
  return { ...probe, ownFigures };
}

/** Without persistence mode the driver shuts a card down when its last user leaves, and takes seconds to wake it. */
export function keepCardAwake(): void {
  new Nvml(new Agent()).device().catch((): void => {});
}
