import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { type LaunchReport, prepareLaunch, type ReportCard, reportChart, type Stretch } from '../../lib';
import { NO_SIMULATOR, OOM, vgpu } from '../cli/helpers';
import { GiB, granted, simulated } from '../support';
import { openRun } from './support';

const PARSE = `
import json, sys, xml.etree.ElementTree as tree
print(json.dumps([dict(each.attrib, tag=each.tag.split('}')[1], text=each.text) for each in tree.parse(sys.stdin.buffer).iter()]))`;

/** By a real XML parser, which fails on a picture that is not well formed. */
function parse(svg: string) {
  const elements: Record<string, string>[] = JSON.parse(
    execFileSync('python3', ['-c', PARSE], { input: svg, encoding: 'utf8' }),
  );
  expect(svg).not.toMatch(/NaN|Infinity|undefined|null/);
  const paths = (name: string, value: string) =>
    elements.filter((each) => each.tag === 'path' && each[name] === value).map(({ d }) => d!);
  return {
    tags: new Set(elements.map(({ tag }) => tag)),
    words: elements
      .filter(({ tag }) => tag === 'text')
      .map(({ text }) => text)
      .join(' '),
    paths,
    /** The legend's comes first. */
    limits: paths('stroke-dasharray', '6 3').slice(1),
  };
}

const numbers = (path: string) => path.match(/[\d.]+/g)!.map(Number);

function reportOf(history: Partial<Stretch>[], card: Partial<ReportCard> = {}, more: Partial<LaunchReport> = {}) {
  const stretches = history.map((each, i) => ({
    ...{ fromMs: i * 1000, toMs: (i + 1) * 1000, usedBytes: GiB, kindBytes: { linear: GiB } },
    ...{ limitBytes: null, refusals: 0, wasPastLimit: false, ...each },
  }));
  const figures = { uuid: 'GPU-1', cardBytes: null, memoryLimitBytes: null, peakBytes: GiB, refusals: 0, users: 1 };
  const cards = [{ ...figures, lastRefusals: [], history: stretches, ...card }];
  return { group: 'g', durationMs: history.length * 1000, suggestedLimit: '2GiB', cards, ...more } as LaunchReport;
}

test('--chart draws what the driver held, to the scale of the limit, and marks the refusal', async (t) => {
  const m = simulated(t);
  const path = join(m.home, 'use.svg');
  const run = await openRun(t, m, `--memory 4g --chart ${path}`);
  const { cuda, agent } = await m.start(run.env);
  await granted(cuda.alloc(2 * GiB));
  expect((await cuda.alloc(2 * GiB)).status).toBe(OOM);
  await agent.stop();
  await run.finish();
  const { words, paths, limits } = parse(readFileSync(path, 'utf8'));
  expect(words).toMatch(/Suggested limit: 4864MiB or more.* Peak 2.29 GiB, limit 4 GiB, 1 refusal\./);
  expect(words).toContain(`(${agent.pid}) 2.29 GiB`);
  expect(words).not.toContain('Simulated');
  const [floor, top] = [numbers(paths('fill', '#8c8c8c')[0]!)[1]!, numbers(paths('fill', '#0072b2')[0]!)[2]!];
  expect((floor - top) / (floor - numbers(limits[0]!)[1]!)).toBeCloseTo((await m.peak()) / (4 * GiB), 2);
  expect(paths('fill', '#c0182b')).toHaveLength(2);
});

test("it says when the figures are the simulator's, and when no GPU was used", async (t) => {
  const m = simulated(t);
  const { stdout } = await vgpu(m, 'run --simulate --chart - true', NO_SIMULATOR);
  expect(parse(stdout).words).toMatch(/Simulated GPU: .*no use of a GPU/);
  const job = prepareLaunch({ env: m.bareEnv(NO_SIMULATOR), simulate: true, measure: true });
  job.release();
  expect(parse(reportChart(job.report())).words).toContain('Simulated GPU: ');
});

test('the line follows a limit that changes, and breaks where there is none', () => {
  const history = [2 * GiB, 2 * GiB, 4 * GiB, null, 2 * GiB].map((limitBytes) => ({ limitBytes }));
  const [line] = parse(reportChart(reportOf(history))).limits;
  expect(line).toMatch(/^M76 ([\d.]+)H384.8V[\d.]+H539.2M693.6 \1H848$/);
  expect(parse(reportChart(reportOf([{}]))).limits).toEqual([]);
});

test.for([0, 1, 3e11])('a run of %i ms on a denied card can be drawn', (durationMs) => {
  const denied = { fromMs: 0, toMs: durationMs, usedBytes: 0, kindBytes: {}, limitBytes: 0, refusals: 1 };
  const report = reportOf([denied], { peakBytes: 0, memoryLimitBytes: 0, refusals: 1 }, { durationMs });
  expect(parse(reportChart(report)).limits).toHaveLength(1);
});

test("users' text stays text", () => {
  const odd = '</text><script>&"\x1b\uffff';
  const holders = [{ pid: 1, command: odd, usedBytes: GiB }];
  const refusal = { requestedBytes: GiB, usedBytes: GiB, group: odd, limitBytes: GiB, holders, holderCount: 1 };
  const { tags, words } = parse(reportChart(reportOf([{}], { lastRefusals: [refusal as never] }, { group: odd })));
  expect([...tags].sort()).toEqual(['path', 'rect', 'svg', 'text', 'title']);
  expect(words.split('</text><script>&"\\x1b')).toHaveLength(4);
});
