// From rounds to figures, verdicts and reports.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { benchMarkdown, benchText } from '../../lib/cli/render/bench';
import { benchChart } from '../../lib/cli/render/bench-chart';
import { median, percentile, spread, summarise } from '../../lib/diagnostics/bench/statistics';
import { timesLess, verdictOf } from '../../lib/diagnostics/bench/targets';
import { formatValue } from '../../lib/diagnostics/bench/units';
import { ok, result, row } from './results';

const rounds = (...values) => values.map((value) => ({ value }));

test('the median is by value, and splits any sample in half', () => {
  expect(median([100, 9, 20])).toBe(20);
  expect(median([4, 1, 30, 2])).toBe(3);
  fc.assert(
    fc.property(fc.array(fc.integer(), { minLength: 1 }), (values) => {
      const middle = median(values);
      const sides = [values.filter((value) => value < middle), values.filter((value) => value > middle)];
      return sides.every((side) => side.length <= values.length / 2);
    }),
  );
});

test('one disturbed round does not move the spread', () => {
  expect(spread([8, 9, 10, 11, 12])).toBeCloseTo(1.4826);
  expect(spread([8, 9, 10, 11, 9000])).toBeCloseTo(1.4826);
});

test('drift that both subjects share cancels', () => {
  expect(summarise(rounds(150, 250, 950), rounds(100, 200, 900))).toMatchObject({ median: 250, figure: 50, spread: 0 });
});

test('the lead is over the best peer that worked', () => {
  const crashed = { outcome: 'crashed', detail: 'SIGSEGV' };
  const cells = { 'no shim': ok(5), 'vgpu-ctl': ok(50), slow: ok(9000), fast: ok(450), crashed };
  expect(timesLess(row(cells))).toBe(9);
  expect(verdictOf(row(cells, { target: { timesLess: 10 } }), [])).toMatchObject({ met: false });
  expect(verdictOf(row(cells, { target: { timesLess: 9 } }), [])).toMatchObject({ met: true });
  expect(verdictOf(row({ 'vgpu-ctl': ok(50), crashed }, { target: { timesLess: 9 } }), [])).toBeUndefined();
  expect(verdictOf(row({ 'vgpu-ctl': crashed }, { target: { atMost: 9 } }), [])).toMatchObject({ met: false });
});

test('a sweep that just misses its lead does not read as meeting it', () => {
  const sweep = (peer) => verdictOf(row({ 'vgpu-ctl': ok(100), peer: ok(peer) }, { target: { timesSooner: 5 } }), []);
  expect([499, 500].map(sweep)).toEqual([
    { met: false, text: '4.9×' },
    { met: true, text: '5×' },
  ]);
});

test('a cost lost in the noise gives no boundless lead', () => {
  expect(timesLess(row({ 'vgpu-ctl': ok(-1), peer: ok(20) }))).toBe(40);
  expect(timesLess(row({ 'vgpu-ctl': ok(0.01, 24), peer: ok(20) }))).toBeCloseTo(2, 1);
});

test('the report names the rows in which a peer is cheaper beyond the noise', () => {
  const behind = row({ 'vgpu-ctl': ok(50, 2), peer: ok(40, 2) }, { id: 'behind' });
  const level = row({ 'vgpu-ctl': ok(50, 20), peer: ok(40, 20) }, { id: 'level' });
  expect(benchText(result(behind, level))).toMatch(/A peer does better than vgpu-ctl in: behind$/);
});

test('the chart makes room for a long title, and shows no cost as negative', () => {
  const chart = benchChart(result(row({ 'vgpu-ctl': ok(-0.05) }, { title: 'n'.repeat(70) })));
  expect(Number(/<text x="([\d.]+)"[^>]*>n{70}/.exec(chart)[1])).toBeGreaterThan(70 * 6);
  expect(chart).toContain('>under 0.5 ns<');
});

test('targets against no shim and against another row', () => {
  const command = (added) => row({ 'no shim': ok(20), 'vgpu-ctl': ok(added) }, { target: { timesPlain: 2 } });
  expect([20, 21].map((added) => verdictOf(command(added), []).met)).toEqual([true, false]);
  const one = row({ 'vgpu-ctl': ok(40) }, { id: 'one' });
  const many = (added) => row({ 'vgpu-ctl': ok(added) }, { target: { flatWith: 'one', factor: 1.5 } });
  expect([60, 61].map((added) => verdictOf(many(added), [one]).met)).toEqual([true, false]);
});

test.each([
  [-0.001, '0 ns'],
  [52.34, '52.3 ns'],
  [999.7, '1 µs'],
  [-25_400, '-25.4 µs'],
  [3.21e9, '3.2 s'],
])('%d ns reads as %s', (ns, text) => expect(formatValue(ns, 'ns')).toBe(text));

test("a peer's name and words stay text", () => {
  const failed = { outcome: 'failed', detail: '\x1b[2J[x](y)' };
  const report = result(row({ 'vgpu-ctl': ok(50), '<b>|&.so': failed }));
  expect(benchText(report)).toContain('\\x1b[2J');
  expect(benchMarkdown(report)).toContain('| vgpu-ctl | \\<b\\>\\|\\&.so |');
  expect(benchMarkdown(report)).toContain('\\[x\\](y)');
  expect(benchChart(report)).toContain('>&#60;b&#62;|&#38;.so<');
});

test('each tenfold cost is an equal step in the chart', () => {
  const chart = benchChart(result(row({ 'vgpu-ctl': ok(10), a: ok(100), b: ok(10_000) })));
  const widths = [...chart.matchAll(/<rect x="300" y="\d+" width="([\d.]+)"/g)].map((match) => Number(match[1]));
  expect(widths.map((width) => width / widths[0])).toEqual([1, 2, 4]);
});

test('every report says when it is from the simulator', () => {
  const simulated = result(row({ 'vgpu-ctl': ok(50) }));
  for (const render of [benchText, benchMarkdown, benchChart]) {
    expect(render(simulated)).toContain('the simulator, not a GPU');
    expect(render({ ...simulated, simulated: false })).toContain('gpu, driver 1, CUDA 13.2');
  }
});

test('a percentile is one of the values, and the 99th of a few is the largest', () => {
  const values = Array.from({ length: 200 }, (_, index) => 200 - index);
  expect([percentile(values, 99), percentile(values, 50), percentile([3, 9, 4], 99)]).toEqual([198, 100, 9]);
});
