// What a workload takes from its card, by the driver's figures alone.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Card } from '../../core/cards';
import { Agent, Nvml } from '../../harness/agent';
import { processFigures } from '../../harness/bed';
import { type Stage, unshimmed } from './stage';

export interface DriverPeak {
  bytes: number;
  /** `card` is the growth of the whole card's use, which other programs move too: NVML did not list the process. */
  of: 'process' | 'card';
}

export interface Watch {
  follow(pid: number): void;
  /** Up to this moment. Null if the driver has no figures. */
  peak(): Promise<DriverPeak | null>;
  stop(): DriverPeak | null;
}

const SAMPLE_MS = 10;

/** Samples NVML in a process of its own, so that a driver that hangs does not hang us. */
async function watchNvml(stage: Stage, card: Card): Promise<Watch> {
  const agent = new Agent({ env: unshimmed(stage.target.env) });
  const nvml = new Nvml(agent);
  const before = await nvml.memory(card.index, 1).catch(() => undefined);
  const peak = { process: 0, card: 0 };
  let pid = 0;

  const sample = async (): Promise<void> => {
    const { used } = await nvml.memory(card.index, 1);
    const own = (await processFigures(nvml, card.index)).get(pid) ?? 0;
    peak.card = Math.max(peak.card, used - (before?.used ?? used));
    peak.process = Math.max(peak.process, own);
  };
  const keepSampling = async (): Promise<never> => {
    for (; ; await sleep(SAMPLE_MS)) await sample();
  };
  // It ends when the agent does, or when NVML fails. The samples until then stand.
  if (before) keepSampling().catch((): void => {});

  const soFar = (): DriverPeak | null => {
    if (peak.process > 0) return { bytes: peak.process, of: 'process' };
    return peak.card > 0 ? { bytes: peak.card, of: 'card' } : null;
  };
  return {
    follow(followed: number): void {
      pid = followed;
    },
    peak: () => sample().then(soFar),
    stop(): DriverPeak | null {
      agent.child.kill('SIGKILL');
      return soFar();
    },
  };
}

export async function watchCard(stage: Stage, card: Card): Promise<Watch> {
  const { machine } = stage;
  if (!machine) return watchNvml(stage, card);
  // The simulator keeps an exact peak, and the workload has the machine to itself.
  const peak = (): DriverPeak => ({ bytes: machine.truth().cards[card.index]?.peakBytes ?? 0, of: 'process' });
  return { follow(): void {}, peak: async () => peak(), stop: peak };
}
