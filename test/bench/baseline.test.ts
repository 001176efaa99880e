// What counts as a regression, and which baselines are refused.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { checkBaseline, compare, readBaseline } from '../../lib/diagnostics/bench/baseline';
import { ok, result, row } from './results';

const folder = mkdtempSync(join(tmpdir(), 'vgpu-baseline-'));
afterAll(() => rmSync(folder, { recursive: true }));

function saved(text) {
  writeFileSync(join(folder, 'baseline.json'), text);
  return join(folder, 'baseline.json');
}

const ours = (cell, more = {}) => result(row({ 'vgpu-ctl': cell }, more));
const holding = { section: 'holding', unit: 'bytes', added: false, resolution: 0, target: { atMost: 1000 } };
const hung = { outcome: 'hung', detail: 'no end in 30 s' };

test.each([
  ['faster', ok(50), ok(20), {}, 0],
  ['within drift', ok(50), ok(60), {}, 0],
  ['beyond drift', ok(50), ok(62), {}, 1],
  ['within the noise of either run', ok(50, 30), ok(90), {}, 0],
  ['beyond the noise', ok(50, 10), ok(90, 10), {}, 1],
  ['next to nothing both times', ok(-0.1), ok(0.3), {}, 0],
  ['a new hang', ok(50), hung, {}, 1],
  ['a hang that is mended', hung, ok(50), {}, 0],
  ['fills more of the limit', ok(500), ok(1000), holding, 0],
  ['passes the limit', ok(1000), ok(1001), holding, 1],
])('%s', (_, before, now, more, count) => {
  const baseline = readBaseline(saved(JSON.stringify(ours(before, more))));
  expect(compare(ours(now, more), baseline).regressions).toHaveLength(count);
});

test('peers and new rows are not judged, and other hardware is noted', () => {
  const before = result(row({ 'vgpu-ctl': ok(50), peer: ok(1) }));
  const now = result(row({ 'vgpu-ctl': ok(50), peer: ok(900) }), row({ 'vgpu-ctl': ok(900) }, { id: 'new' }));
  now.hardware.driver = '2';
  expect(compare(now, before)).toEqual({ rows: 1, sameHardware: false, regressions: [] });
});

test('a baseline saved with a BOM and CRLF reads the same', () => {
  const text = JSON.stringify(ours(ok(50)), null, 2);
  expect(readBaseline(saved(`\ufeff${text.replaceAll('\n', '\r\n')}`))).toEqual(readBaseline(saved(text)));
});

test('a baseline that could only pass is refused', () => {
  expect(() => readBaseline(join(folder, 'absent'))).toThrow(/can't be read \(ENOENT\)/);
  expect(() => readBaseline(saved(''))).toThrow(/is not JSON/);
  expect(() => readBaseline(saved(JSON.stringify(ours({ ...ok(1), figure: null }))))).toThrow(/rows.0.cells.vgpu-ctl/);
  expect(() => checkBaseline(ours(ok(1)), false, ['a'])).toThrow(/measured on the simulator/);
  expect(() => checkBaseline(ours(ok(1)), true, ['b'])).toThrow(/none of the chosen rows/);
  expect(() => checkBaseline(ours(hung), true, ['a'])).toThrow(/none of the chosen rows/);
});
