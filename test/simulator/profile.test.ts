// Reading profiles, and putting a machine on one.
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { knobsSchema, Machine, PROFILE_NAMES, readProfile } from '../../lib/harness/simulator';
import { GiB, MiB, testEnvironment } from '../support';
import { plainMachine } from './support';

function saved(t: TestContext, content: unknown): string {
  const path = join(plainMachine(t).folder, 'my profile.json');
  writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content));
  return path;
}

const h100 = readProfile('h100');

test.for(['h100', 'geforce', 'gvisor'])('each figure of %s has a source or is marked as a guess', (name) => {
  const { origin, knobs, sources, guesses } = readProfile(name);
  expect(origin).toBe('public figures');
  expect([...Object.keys(sources!), ...guesses!].sort()).toEqual(['cardBytes', ...Object.keys(knobs)].sort());
});

test('a file may have a byte order mark and CRLF', (t) => {
  expect(readProfile(saved(t, `\ufeff${JSON.stringify(h100, null, 2).replaceAll('\n', '\r\n')}`))).toEqual(h100);
});

test.for<[string, unknown, RegExp]>([
  ['cut short', '{"format": 1,', /is not JSON/],
  ['null', null, /the file: .*expected object/],
  ['of a later format', { format: 2 }, /has format 2, and this version reads 1. Update/],
  ['with a mistyped knob', { ...h100, knobs: { pageByte: 1 } }, /knobs: .*"pageByte"/],
  [
    'with two wrong values',
    { ...h100, cardBytes: '8g', knobs: { pageBytes: 3 * MiB } },
    /cardBytes: .*pageBytes: not a power/,
  ],
  ['with no room', { ...h100, cardBytes: MiB }, /reservedBytes: fills the card/],
])('a profile %s is refused by name', ([, content, message], t) => {
  const path = saved(t, content);
  expect(() => readProfile(path)).toThrow(message);
  expect(() => readProfile(path)).toThrow(path);
});

test.for(['h200', 'constructor', '/'])('the unknown profile %s gets the list of names', (name) => {
  expect(() => readProfile(name)).toThrow(PROFILE_NAMES.join(', '));
});

test('options win over the profile, unless they are undefined', (t) => {
  const cardOf = (options: object) => plainMachine(t, { profile: 'geforce', ...options }).sim.truth().cards[0];
  expect(cardOf({ reservedBytes: undefined })).toMatchObject({ totalBytes: 8188 * MiB, freeBytes: 7957 * MiB });
  expect(cardOf({ cards: [{ bytes: GiB }], reservedBytes: MiB })).toMatchObject({ freeBytes: 1023 * MiB });
});

test('simctl takes every value that a profile may hold, and no step that it may not', (t) => {
  const { sim } = plainMachine(t);
  const steps = /^(page|grain|pitch|poolStep|graphStep|array)/;
  for (const [name, optional] of Object.entries(knobsSchema().shape)) {
    const schema: { minValue?: number | null; maxValue?: number | null; options?: string[]; type: string } =
      optional.unwrap();
    for (const value of schema.options ?? (schema.type === 'boolean' ? [true] : [schema.minValue, schema.maxValue]))
      sim.set({ [name]: value });
    if (steps.test(name)) expect(() => sim.set({ [name]: schema.minValue! - 1 })).toThrow(name);
  }
  expect(() => sim.set({ pageBytes: 3 * MiB })).toThrow('pageBytes must be a power of two');
});

test('--simulate takes VGPU_SIM_PROFILE, and keeps one machine for each', (t) => {
  const { folder } = plainMachine(t);
  const run = (profile: string) =>
    spawnSync(
      join(packageRoot, 'bin', 'vgpu-ctl'),
      ['run', '--simulate', '--memory', '1GiB', '--', 'printenv', 'VGPU_SIM_STATE'],
      {
        env: { ...testEnvironment(), HOME: folder, VGPU_HOME: folder, VGPU_SIM_PROFILE: profile },
        encoding: 'utf8',
      },
    );
  const states = ['h100', 'geforce', saved(t, h100), ''].map((profile) => run(profile).stdout.trim());
  const sizes = states.map((state) => new Machine(state).truth().cards[0]!.totalBytes / MiB);
  expect([sizes, states[2]]).toEqual([[81559, 8188, 81559, 24576], states[0]]);
  expect(run('h200')).toMatchObject({ stdout: '', stderr: expect.stringContaining('h100, geforce') });
});
