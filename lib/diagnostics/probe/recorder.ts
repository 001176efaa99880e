// What one measurement adds to a profile. It is written as it is found, so a crash or a hang loses nothing earlier.
import { knobsSchema, type MeasurementRecord, type Profile, type ProfileKnobs } from '../../harness/simulator';

type Card = Pick<Profile, 'name' | 'origin' | 'description' | 'cardBytes'>;

/** Profiles are made to be sent to others, and a path may hold a user's name. */
function withoutPaths(text: string): string {
  return text.replace(/\/[^:]*\//g, '');
}

export class Recorder {
  readonly #startMs: number = performance.now();
  readonly #found: Pick<MeasurementRecord, 'misfits' | 'observations' | 'readings'> = {
    misfits: [],
    observations: {},
    readings: {},
  };
  /** A measurement that has timed out may run on a little. */
  #finished: boolean = false;

  constructor(
    private readonly profile: Profile,
    private readonly name: string,
  ) {}

  /** All that have been found so far. */
  get knobs(): Readonly<ProfileKnobs> {
    return this.profile.knobs;
  }

  card(card: Partial<Card>): void {
    if (!this.#finished) Object.assign(this.profile, card);
  }

  /** A value that the simulator can't take is a misfit, and the knob stays unset. */
  knob<Name extends keyof ProfileKnobs>(name: Name, value: NonNullable<ProfileKnobs[Name]>): void {
    if (this.#finished) return;
    if (knobsSchema().safeParse({ [name]: value }).success) this.profile.knobs[name] = value;
    else this.misfit(`${name} came out as ${value}, which the simulator can't take`);
  }

  /** A raw figure. Returns it. */
  reading<Value>(name: string, value: Value): Value {
    this.#found.readings[name] = value;
    return value;
  }

  /** A finding that has no knob. */
  observe(name: string, value: unknown): void {
    this.#found.observations[name] = value;
  }

  /** An observation on which the simulator takes a side. */
  compare<Value extends string | number | boolean>(name: string, value: Value, modelled: Value): void {
    this.observe(name, value);
    if (value !== modelled) this.misfit(`${name} is ${value}, and the simulator has ${modelled}`);
  }

  misfit(text: string): void {
    this.#found.misfits.push(text);
  }

  finish(outcome: MeasurementRecord['outcome'], error?: string): void {
    this.#finished = true;
    this.profile.measurements ??= {};
    this.profile.measurements[this.name] = {
      outcome,
      seconds: Math.round(performance.now() - this.#startMs) / 1000,
      ...(error && { error: withoutPaths(error) }),
      ...JSON.parse(JSON.stringify(this.#found)),
    };
  }
}
