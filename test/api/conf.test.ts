// .conf files, as people save them.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readLimitsFile, writeLimitsFile } from '../../lib/quota/limits';
import { write } from '../cli/helpers';
import { simulated } from '../support';

const CLEAN = 'CUDA_DEVICE_MEMORY_LIMIT=8GiB\nCUDA_DEVICE_SM_LIMIT_1=50\n';

test.for([
  ['nothing odd', CLEAN],
  ['CRLF', CLEAN.replaceAll('\n', '\r\n')],
  ['CR', CLEAN.replaceAll('\n', '\r')],
  ['a byte-order mark', `\ufeff${CLEAN}`],
  ['no last newline', CLEAN.trim()],
  ['export', CLEAN.replace(/^C/gm, 'export C')],
  ['double quotes', CLEAN.replace(/=(.*)/g, '="$1"')],
  ['single quotes', CLEAN.replace(/=(.*)/g, "='$1'")],
  ['comments and empty lines', `# mine\n\n${CLEAN.replaceAll('\n', ' # why\n\n')}`],
  ['stray spaces', CLEAN.replace(/(.*)=(.*)/g, '\t $1 = $2 \t')],
  ['lower case', CLEAN.toLowerCase()],
  ['a key given twice', `CUDA_DEVICE_MEMORY_LIMIT=1g\n${CLEAN}`],
  ['other spellings', CLEAN.replace('8GiB', '8192 MB').replace('50', '50%')],
])('a file with %s reads as the clean one', ([, text], t) => {
  expect(readLimitsFile(write(join(simulated(t).home, 'vgpu.conf'), text!))).toEqual([
    { card: null, memory: '8GiB', compute: null, strict: false },
    { card: 1, memory: null, compute: 50, strict: false },
  ]);
});

test.for([
  ['an unknown key', `${CLEAN}MEMORY=1g`, /line 3: MEMORY: unknown key/],
  ['a bad value', '\r\nCUDA_DEVICE_MEMORY_LIMIT=lots', /line 2: .*'lots'/],
  ['a decimal comma', 'CUDA_DEVICE_MEMORY_LIMIT=1,5g', /line 1: .*comma/],
  ['an open quote', 'CUDA_DEVICE_MEMORY_LIMIT="8g', /line 1/],
  ['YAML', 'CUDA_DEVICE_MEMORY_LIMIT: 8g', /line 1: .*not KEY=VALUE/],
  ['UTF-16', Buffer.from(`\ufeff${CLEAN}`, 'utf16le'), /save it as UTF-8/],
  ['too much', '#'.repeat(100_000), /over 64 KiB/],
] as const)('a file with %s is refused by name', ([, text, message], t) => {
  expect(() => readLimitsFile(write(join(simulated(t).home, 'vgpu.conf'), text))).toThrow(message);
});

test('what is written reads back, and no limits leave no file', (t) => {
  const path = join(simulated(t).home, 'new', 'vgpu.conf');
  writeLimitsFile(path, { memory: '1.5g', compute: 30 });
  expect(readLimitsFile(path)).toEqual([{ card: null, memory: '1536MiB', compute: 30, strict: true }]);
  writeLimitsFile(path, {});
  expect(existsSync(path)).toBe(false);
});
