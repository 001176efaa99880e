import { setInterval } from 'node:timers/promises';
import { settlesWithin } from '../../core/timers';
import { History } from './history';
import { Sampler, type TopOptions } from './sample';
import { Terminal } from './terminal';
import { renderScreen, type Viewport } from './view';

const REFRESH_MS = 1_000;
const LINES_BY_KEY: Record<string, number> = { up: -1, k: -1, down: 1, j: 1, home: -Infinity, end: Infinity };
const PAGES_BY_KEY: Record<string, number> = { pageup: -1, pagedown: 1, space: 1 };

function scrollBy(key: string, rows: number): number {
  return LINES_BY_KEY[key] ?? (PAGES_BY_KEY[key] ?? 0) * Math.max(1, rows - 4);
}

/** Takes over the terminal until the user quits. */
export async function showLive(options: TopOptions): Promise<void> {
  const ending = new AbortController();
  const sampler = new Sampler(options, ending.signal);
  const history = new History();
  let sample = sampler.sample();
  history.record(sample.groups);
  const colour = process.stdout.hasColors();
  const view: Viewport = { columns: 0, rows: 0, scroll: 0, details: true, colour, simulate: options.simulate };

  const draw = (): void => terminal.draw(renderScreen(sample, history, Object.assign(view, terminal.size)));
  const terminal = new Terminal({
    quit: (): void => ending.abort(),
    redraw: draw,
    key({ name = '' }): void {
      if (name === 'd') view.details = !view.details;
      view.scroll += scrollBy(name, view.rows);
      if (name === 'q') ending.abort();
      else draw();
    },
  });
  try {
    draw();
    // The first answers are shown as soon as they come.
    await settlesWithin(sampler.refresh(), REFRESH_MS);
    if (ending.signal.aborted) return;
    sample = sampler.sample();
    draw();
    for await (const _ of setInterval(REFRESH_MS, undefined, { signal: ending.signal })) {
      void sampler.refresh();
      sample = sampler.sample();
      history.record(sample.groups);
      draw();
    }
  } catch (error) {
    if (!ending.signal.aborted) throw error;
  } finally {
    ending.abort();
    terminal.close();
  }
}
