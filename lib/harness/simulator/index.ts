import { join, resolve } from 'node:path';
import { simulatorDir } from '../../core/paths';
import { type Profile, readProfile } from '../../core/simulator/profile';
import { createState, simctl } from '../../core/simulator/state';
import type { CardEvent, Fault, Knobs, MachineOptions, Truth } from './types';

export * from '../../core/simulator/profile';
export type * from './types';

/** A simulated machine. If its state file does not exist, its first user makes one with a single card. */
export class Machine {
  readonly statePath: string;
  /** Add this to a process's environment to put it on the machine. */
  readonly env: { LD_LIBRARY_PATH: string; VGPU_SIM_STATE: string };

  constructor(statePath: string, { oldDriver = false }: Pick<MachineOptions, 'oldDriver'> = {}) {
    this.statePath = resolve(statePath);
    const libraries = oldDriver ? [join(simulatorDir, 'old'), simulatorDir] : [simulatorDir];
    this.env = { LD_LIBRARY_PATH: libraries.join(':'), VGPU_SIM_STATE: this.statePath };
  }

  truth(): Truth {
    return JSON.parse(simctl(this.statePath, ['truth']));
  }

  set(knobs: Knobs): void {
    simctl(this.statePath, ['set'], knobs);
  }

  fault(fault: Fault): void {
    simctl(this.statePath, ['fault'], fault);
  }

  /** Also releases the calls that a fault hung. */
  clearFaults(): void {
    simctl(this.statePath, ['clear-faults']);
  }

  event(event: CardEvent): void {
    simctl(this.statePath, ['event'], event);
  }

  /** False if a context or an open NVML handle blocks the reset. */
  resetCard(card: number): boolean {
    return JSON.parse(simctl(this.statePath, ['reset', `card=${card}`])).reset;
  }

  resetPeaks(): void {
    simctl(this.statePath, ['reset-peaks']);
  }
}

/** Makes a machine in `folder`, which must not hold one yet. */
export function createMachine(folder: string, options: MachineOptions = {}): Machine {
  const { profile: given = process.env.VGPU_SIM_PROFILE || undefined, cards: own, oldDriver, ...knobs } = options;
  const profile: Profile | undefined = typeof given === 'string' ? readProfile(given) : given;
  const cards = own ?? (profile ? [{ bytes: profile.cardBytes }] : []);
  return new Machine(createState(folder, cards, profile?.knobs ?? {}, knobs), { oldDriver });
}
