// What pynvml, gpustat and nvtop show, in one form.
import { execFileSync } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext } from 'vitest';
import { eventually, type Machine } from '../support';
import { environment, program, result, script } from './support';

/** In MiB. Processes are by PID. */
export interface Card {
  total: number;
  used: number;
  processes: Record<string, number>;
}

interface GpustatCard {
  'memory.total': number;
  'memory.used': number;
  processes: { pid: number; gpu_memory_usage: number | null }[];
}

const UNIT_MIB = { B: 2 ** -20, Ki: 2 ** -10, Mi: 1, Gi: 2 ** 10 };

/** nvtop gives three decimals, which is enough to name a whole number of 2 MiB pages. */
function mebibytes(text: string): number {
  const unit = text.replace(/[\d.]/g, '') as keyof typeof UNIT_MIB;
  return 2 * Math.round((Number.parseFloat(text) * UNIT_MIB[unit]) / 2);
}

function parseScreen(screen: string): Card[] {
  const rows = [...screen.matchAll(/^ *(\d+) +\S+ +(\d+) +(?:Compute|Graphic) .*?(\d+)MiB +\d+%/gm)];
  return [...screen.matchAll(/MEM\[[| ]*([\d.]+\w+)\/([\d.]+\w+)\]/g)].map(([, used, total], index) => ({
    total: mebibytes(total!),
    used: mebibytes(used!),
    processes: Object.fromEntries(rows.filter((row) => +row[2]! === index).map(([, pid, , size]) => [pid, +size!])),
  }));
}

/** The three viewers, each started through `wrap`. nvtop stays open in a terminal until the test ends. */
export class Viewers {
  private readonly tmux: (...args: string[]) => string;

  constructor(
    private readonly t: TestContext,
    private readonly m: Machine,
    private readonly wrap: (command: string[]) => string[],
  ) {
    const nvtop = wrap([program(t, 'nvtop'), '--delay', '1', '--no-plot', '--no-color']);
    const [tmux, socket] = [program(t, 'tmux'), join(mkdtempSync(join(m.home, 'tmux-')), 'socket')];
    const env = environment(m, { TMUX: undefined });
    this.tmux = (...args) => execFileSync(tmux, ['-S', socket, '-f', '/dev/null', ...args], { env, encoding: 'utf8' });
    // A pane that outlives nvtop shows how it ended.
    this.tmux('set', '-g', 'remain-on-exit', 'on', ';', 'new-session', '-d', '-x', '200', '-y', '40', ...nvtop);
    t.onTestFinished(() => void this.tmux('kill-server'));
  }

  async pynvml(): Promise<Card[]> {
    return (await result(this.m, this.wrap(script(this.t, 'viewer.py')))).cards;
  }

  async gpustat(): Promise<Card[]> {
    const { gpus } = await result(this.m, this.wrap([program(this.t, 'gpustat'), '--json']));
    return gpus.map((card: GpustatCard) => ({
      total: card['memory.total'],
      used: card['memory.used'],
      processes: Object.fromEntries(card.processes.map((process) => [process.pid, process.gpu_memory_usage ?? 0])),
    }));
  }

  /** Its cards, or the whole screen if it has ended. */
  nvtop(): Card[] | string {
    const screen = this.tmux('capture-pane', '-p');
    return screen.includes('Pane is dead') ? screen.trim() : parseScreen(screen);
  }

  async expectAll(cards: Card[]): Promise<void> {
    const [pynvml, gpustat] = await Promise.all([this.pynvml(), this.gpustat()]);
    expect({ pynvml, gpustat }).toEqual({ pynvml: cards, gpustat: cards });
    await eventually(() => this.nvtop()).toEqual(cards);
  }
}
