// The shim's own size parser, through the addon.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { VgpuError } from '../../lib/core/errors';
import { formatSize, safeText } from '../../lib/core/text';
import { launchEnvironment, prepareLaunch } from '../../lib/quota/launch';
import { memoryBytes, parseCompute, parseMemory } from '../../lib/quota/limits';
import { setLimit } from '../../lib/quota/limits/change';
import { reserve } from '../../lib/scheduling/spawn';
import { simulated } from '../support';

const MOST = 2n ** 43n;
const space = fc.constantFrom('', ' ', '\t', '  ');
const digits = (maxLength: number) => fc.string({ unit: fc.constantFrom(...'0123456789'), minLength: 1, maxLength });

test('every spelling gives the exact value, rounded down, or is refused as out of range', () => {
  const unit = fc.record({
    power: fc.integer({ min: 1, max: 4 }),
    ending: fc.mixedCase(fc.constantFrom('', 'i', 'b', 'ib')),
    upper: fc.boolean(),
  });
  const whole = fc.oneof(digits(4), digits(25));
  fc.assert(
    fc.property(
      whole,
      fc.option(digits(30)),
      unit,
      space,
      space,
      space,
      (integer, fraction, { power, ending, upper }, a, b, c) => {
        const prefix = (upper ? 'KMGT' : 'kmgt')[power - 1];
        const text = `${a}${integer}${fraction === null ? '' : `.${fraction}`}${b}${prefix}${ending}${c}`;
        const exact =
          (BigInt(integer + (fraction ?? '')) * 1024n ** BigInt(power)) / 10n ** BigInt(fraction?.length ?? 0);
        if (exact === 0n || exact > MOST) expect(() => memoryBytes(text)).toThrow(VgpuError);
        else expect(memoryBytes(text)).toBe(Number(exact));
      },
    ),
    { numRuns: 3000 },
  );
});

test('the plain spelling reads back as the same limit', () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 2 ** 23 }), fc.integer({ min: 0, max: 20 }), (count, shift) => {
      expect(memoryBytes(parseMemory(`${count * 2 ** shift}B`))).toBe(count * 2 ** shift);
    }),
  );
});

test('a percentage is that share of the card', () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 10_000 }), fc.bigInt({ min: 1n, max: 2n ** 40n }), (hundredths, card) => {
      expect(memoryBytes(`${hundredths / 100}%`, Number(card))).toBe(Number((card * BigInt(hundredths)) / 10_000n));
    }),
  );
});

test('any other text is a usage error', () => {
  const pieces = fc.constantFrom(...'0189.,-+e%kgtibx "\0', 'none', 'é');
  fc.assert(
    fc.property(fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: pieces, maxLength: 6 })), (text) => {
      fc.pre(!/^[\s"']*(none|deny|[\d.]+\s*([kmgt]i?b?|b|%))[\s"']*$/i.test(text));
      expect(() => parseMemory(text)).toThrow(expect.objectContaining({ code: 'USAGE' }));
    }),
    { numRuns: 3000 },
  );
});

test('words, numbers and compute shares', () => {
  expect([memoryBytes('None'), memoryBytes('DENY'), memoryBytes('50%')]).toEqual([null, 0, null]);
  for (const bad of [0, -1, 1.5, Number.NaN, 2 ** 60]) expect(() => parseMemory(bad)).toThrow(VgpuError);
  expect([50, '50%', 0, 100, 'none'].map(parseCompute)).toEqual([50, 50, 100, 100, 100]);
  for (const bad of [-1, 101, 0.5, '']) expect(() => parseCompute(bad)).toThrow(/not a compute share/);
});

test('a number too small to have been meant as bytes is an error, wherever a size is taken', async (t) => {
  const env = simulated(t).bareEnv();
  for (const memory of [8, 8192, 2 ** 20 - 1]) {
    const error = new RegExp(`give a unit, as in '${memory}GiB'`);
    for (const call of [setLimit, prepareLaunch, launchEnvironment]) expect(() => call({ env, memory })).toThrow(error);
    await expect(reserve({ env, reserve: memory })).rejects.toThrow(error);
  }
  expect([2 ** 20, 2 ** 30 / 3, '8B'].map(parseMemory)).toEqual(['1MiB', '357913941B', '8B']);
});

test('sizes and text for people', () => {
  expect([0, 1023, 1536, 300 * 2 ** 20, 2 ** 43].map(formatSize)).toEqual([
    '0 B',
    '1023 B',
    '1.5 KiB',
    '300 MiB',
    '8 TiB',
  ]);
  expect(safeText('é漢🙂\x1b\x7f\x9b\r\u202e')).toBe('é漢🙂\\x1b\\x7f\\x9b\\x0d\\u202e');
});
