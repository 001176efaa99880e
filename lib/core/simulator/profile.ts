// A profile: the numbers and habits of one card and driver. docs/profiles.md describes the format.
import { readFileSync } from 'node:fs';
import type { z } from 'zod';
import { VgpuError } from '../errors';
import { lazySchema, type Zod } from '../lazy';
import { GiB, KiB, MiB } from '../sizes';
import contrary from './profiles/contrary.json';
import geforce from './profiles/geforce.json';
import gvisor from './profiles/gvisor.json';
import h100 from './profiles/h100.json';

export const PROFILE_FORMAT = 1;

const SHIPPED = { h100, geforce, gvisor, contrary };
export const PROFILE_NAMES = Object.keys(SHIPPED) as (keyof typeof SHIPPED)[];

const MOST_BYTES: number = 64 * 1024 * GiB;

export const knobsSchema = lazySchema((z: Zod) => {
  const whole = (least: number, most: number): z.ZodInt => z.int().min(least).max(most);
  const powerOfTwo = (least: number, most: number): z.ZodInt =>
    whole(least, most).refine((value: number): boolean => Number.isInteger(Math.log2(value)), 'not a power of two');
  const bytes = whole(0, MOST_BYTES);
  const count = whole(0, 2 ** 31 - 1);
  return z
    .strictObject({
      cudaVersion: count,
      contextBytes: bytes,
      contextMs: count,
      moduleBytes: bytes,
      lazyLoading: z.boolean(),
      firstLaunchBytes: bytes,
      pageBytes: powerOfTwo(64 * KiB, 64 * MiB),
      smallBytes: whole(0, 64 * MiB),
      grainBytes: powerOfTwo(16, 64 * KiB),
      pitchBytes: powerOfTwo(1, 64 * KiB),
      mappingSize: z.boolean(),
      addressReuse: z.boolean(),
      managedResident: z.enum(['start', 'touch']),
      arrayRowBytes: whole(1, 64 * KiB),
      arrayRows: whole(1, 4096),
      arraySizeBytes: whole(1, 64 * MiB),
      poolStepBytes: whole(64 * KiB, GiB),
      graphStepBytes: whole(64 * KiB, GiB),
      streamContextInCapture: z.boolean(),
      streamDeviceInCapture: z.boolean(),
      poolQueryInCapture: z.boolean(),
      sharedOwner: z.enum(['importer', 'nobody']),
      descriptorLocks: z.boolean(),
      checkpoint: z.boolean(),
      sliceUs: count,
      reservedBytes: bytes,
      cardExtraBytes: bytes,
      processExtraBytes: bytes,
      nvmlTotalBytes: bytes,
      nvmlMemory: z.boolean(),
      nvmlManaged: z.boolean(),
      nvmlPids: z.enum(['own', 'host', 'none', 'zero', 'sandbox', 'mps']),
      sandboxPid: count,
      nvmlLatencyUs: count,
      nvmlListUs: count,
      events: z.boolean(),
      ecc: z.boolean(),
      utilization: z.boolean(),
      energyRestarts: z.boolean(),
      recoveryAction: z.enum(['none', 'reset', 'reboot', 'drainP2p', 'drainAndReset', 'unsupported']),
    })
    .partial();
});

const profileSchema = lazySchema((z: Zod) =>
  z.strictObject({
    format: z.literal(PROFILE_FORMAT),
    name: z.string().min(1),
    origin: z.enum(['recorded', 'recorded on the simulator', 'public figures', 'invented']),
    description: z.string(),
    cardBytes: z.int().min(1).max(MOST_BYTES),
    knobs: knobsSchema(),
    sources: z.record(z.string(), z.string()).optional(),
    guesses: z.array(z.string()).optional(),
    measurements: z
      .record(
        z.string(),
        z.strictObject({
          outcome: z.enum(['done', 'failed', 'timed out', 'not run']),
          seconds: z.number(),
          error: z.string().optional(),
          misfits: z.array(z.string()),
          observations: z.record(z.string(), z.unknown()),
          readings: z.record(z.string(), z.unknown()),
        }),
      )
      .optional(),
  }),
);

export type ProfileKnobs = z.infer<ReturnType<typeof knobsSchema>>;
export type Profile = z.infer<ReturnType<typeof profileSchema>>;
export type MeasurementRecord = NonNullable<Profile['measurements']>[string];

function readJson(path: string): unknown {
  let text: string;
  try {
    text = new TextDecoder().decode(readFileSync(path)); // drops a byte order mark
  } catch (cause) {
    const why = (cause as NodeJS.ErrnoException).code;
    const fix = `Give the path of a profile's file, or one of: ${PROFILE_NAMES.join(', ')}`;
    throw new VgpuError('USAGE', `The profile "${path}" can't be read (${why}). ${fix}`, { cause });
  }
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new VgpuError('USAGE', `The profile ${path} is not JSON in UTF-8: ${(cause as Error).message}`, { cause });
  }
}

/** A shipped profile by its name, or a file. Throws `USAGE`, naming each field that is wrong. */
export function readProfile(nameOrPath: string): Profile {
  const given = Object.hasOwn(SHIPPED, nameOrPath) ? SHIPPED[nameOrPath as keyof typeof SHIPPED] : readJson(nameOrPath);
  const format = (given as { format?: unknown } | null)?.format;
  if (typeof format === 'number' && format > PROFILE_FORMAT) {
    const problem = `The profile ${nameOrPath} has format ${format}, and this version reads ${PROFILE_FORMAT}`;
    throw new VgpuError('USAGE', `${problem}. Update vgpu-ctl.`);
  }
  const { data, error } = profileSchema().safeParse(given);
  const problems =
    error?.issues.map(({ path, message }): string => `${path.join('.') || 'the file'}: ${message}`) ?? [];
  if (data && (data.knobs.reservedBytes ?? 0) >= data.cardBytes) problems.push('knobs.reservedBytes: fills the card');
  if (data && problems.length === 0) return data;
  throw new VgpuError('USAGE', `The profile ${nameOrPath} is wrong. ${problems.join('; ')}. See docs/profiles.md.`);
}
