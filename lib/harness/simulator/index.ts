import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { VgpuError } from '../../core/errors';
import { simulatorDir } from '../../core/paths';
import { type Profile, readProfile } from './profile';
import type { CardEvent, CardOptions, Fault, Knobs, MachineOptions, Truth } from './types';

export {
  knobsSchema,
  type MeasurementRecord,
  PROFILE_FORMAT,
  PROFILE_NAMES,
  type Profile,
  type ProfileKnobs,
  readProfile,
} from './profile';
export type * from './types';

export interface SimulatorEnv {
  LD_LIBRARY_PATH: string;
  VGPU_SIM_STATE: string;
}

const STATE_FILE = 'simulator.state';

function pairs(values: object): string[] {
  return Object.entries(values).flatMap(([key, value]) => (value === undefined ? [] : [`${key}=${value}`]));
}

function simctl(statePath: string, args: readonly string[]): string {
  const result = spawnSync(join(simulatorDir, 'simctl'), args, {
    env: { VGPU_SIM_STATE: statePath },
    encoding: 'utf8',
    maxBuffer: Number.POSITIVE_INFINITY,
  });
  if (result.error) {
    throw new VgpuError('FAILED', `The simulator can't run (${result.error.message}). Build it with: npm run build`);
  }
  if (result.status !== 0) throw new VgpuError(result.status === 2 ? 'USAGE' : 'FAILED', result.stderr.trim());
  return result.stdout;
}

/** A simulated machine. If its state file does not exist, its first user makes one with a single card. */
export class Machine {
  readonly statePath: string;
  /** Add this to a process's environment to put it on the machine. */
  readonly env: SimulatorEnv;

  constructor(statePath: string, { oldDriver = false }: Pick<MachineOptions, 'oldDriver'> = {}) {
    this.statePath = resolve(statePath);
    const libraries = oldDriver ? [join(simulatorDir, 'old'), simulatorDir] : [simulatorDir];
    this.env = { LD_LIBRARY_PATH: libraries.join(':'), VGPU_SIM_STATE: this.statePath };
  }

  truth(): Truth {
    return JSON.parse(simctl(this.statePath, ['truth']));
  }

  set(knobs: Knobs): void {
    simctl(this.statePath, ['set', ...pairs(knobs)]);
  }

  fault(fault: Fault): void {
    simctl(this.statePath, ['fault', ...pairs(fault)]);
  }

  /** Also releases the calls that a fault hung. */
  clearFaults(): void {
    simctl(this.statePath, ['clear-faults']);
  }

  event(event: CardEvent): void {
    simctl(this.statePath, ['event', ...pairs(event)]);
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
  const cards: readonly CardOptions[] = own ?? (profile ? [{ bytes: profile.cardBytes }] : []);
  mkdirSync(folder, { recursive: true });
  const machine = new Machine(join(folder, STATE_FILE), { oldDriver });
  const sizes = cards.map(({ bytes, uuid }) => (uuid ? `${bytes},${uuid}` : `${bytes}`));
  simctl(machine.statePath, ['init', ...sizes, ...pairs(profile?.knobs ?? {}), ...pairs(knobs)]);
  return machine;
}

/** The machine in `home` that all users of a profile share, made by the first. Other figures give another card. */
export function sharedMachine(home: string, nameOrPath: string): Machine {
  const profile = readProfile(nameOrPath);
  // Loaded here, so that commands which name no profile don't wait for it.
  const { createHash }: typeof import('node:crypto') = require('node:crypto');
  const figures = JSON.stringify([profile.cardBytes, profile.knobs]);
  const uuid = createHash('sha256').update(figures).digest('hex').slice(0, 32);
  const folder = join(home, `profile-${uuid}`);
  const machine = new Machine(join(folder, STATE_FILE));
  try {
    if (!existsSync(machine.statePath)) createMachine(folder, { profile, cards: [{ bytes: profile.cardBytes, uuid }] });
  } catch (error) {
    if (!existsSync(machine.statePath)) throw error; // otherwise another process came first
  }
  return machine;
}
