import { setInterval } from 'node:timers/promises';
import { History } from './history';
import { Sampler, type TopOptions } from './sample';
import { Terminal } from './terminal';
import { renderScreen, type Viewport } from './view';

const REFRESH_MS = 1_000;

function scrollBy(key: string | undefined, rows: number): number {
  const page = Math.max(1, rows - 4);
  const steps = {
    up: -1,
    k: -1,
    down: 1,
    j: 1,
    pageup: -page,
    pagedown: page,
    space: page,
    home: -Infinity,
    end: Infinity,
  };
  return steps[key as keyof typeof steps] ?? 0;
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
    key({ name }): void {
      if (name === 'd') view.details = !view.details;
      view.scroll += scrollBy(name, view.rows);
      if (name === 'q') ending.abort();
      else draw();
    },
  });
  try {
    draw();
    void sampler.refreshHealth().then(() => {
      sample = { ...sample, ...sampler.latest };
      if (!ending.signal.aborted) draw();
    });
    for await (const _ of setInterval(REFRESH_MS, undefined, { signal: ending.signal })) {
      void sampler.refreshHealth();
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
