import { emitKeypressEvents, type Key } from 'node:readline';
import { isatty } from 'node:tty';

// The alternate screen, with no cursor and no wrapping; and back.
const ENTER = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE = '\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l';
const ENDING_SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'];

export interface TerminalListener {
  key(key: Key): void;
  /** The screen must be drawn again: its size changed, or the process is back from being suspended. */
  redraw(): void;
  quit(): void;
}

/** The whole screen and the keyboard, until `close`. They are given back however the process ends, SIGKILL apart. */
export class Terminal {
  private shown: string[] = [];
  private active = false;
  private readonly subscriptions: (() => void)[] = [];

  constructor(private readonly listener: TerminalListener) {
    this.on(process, 'exit', () => this.setActive(false));
    for (const signal of ENDING_SIGNALS) this.on(process, signal, () => listener.quit());
    this.on(process, 'SIGTSTP', () => this.suspend());
    this.on(process, 'SIGCONT', () => this.refresh());
    this.on(process.stdout, 'resize', () => this.refresh());
    if (process.stdin.isTTY) {
      emitKeypressEvents(process.stdin);
      this.on(process.stdin, 'keypress', (_, key) => this.pressed(key));
      for (const event of ['end', 'error']) this.on(process.stdin, event, () => listener.quit());
    }
    this.setActive(true);
  }

  get size(): { columns: number; rows: number } {
    return { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
  }

  /** Writes only the lines that changed. */
  draw(lines: string[]): void {
    // With no keyboard and nothing new to write, there would be no other sign that the terminal has gone.
    if (!isatty(process.stdout.fd)) this.listener.quit();
    const changes = lines.map((line, row) => (line === this.shown[row] ? '' : `\x1b[${row + 1};1H\x1b[2K${line}`));
    this.shown = lines;
    process.stdout.write(changes.join(''));
  }

  close(): void {
    this.setActive(false);
    for (const end of this.subscriptions.splice(0)) end();
    if (process.stdin.isTTY) process.stdin.pause();
  }

  private on(source: NodeJS.EventEmitter, event: string, handler: (text: unknown, key: Key) => void): void {
    source.on(event, handler);
    this.subscriptions.push(() => source.off(event, handler));
  }

  private setActive(active: boolean): void {
    if (active === this.active) return;
    this.active = active;
    if (process.stdin.isTTY) process.stdin.setRawMode(active);
    process.stdout.write(active ? ENTER : LEAVE);
  }

  private refresh(): void {
    this.setActive(true);
    this.shown = [];
    this.listener.redraw();
  }

  private suspend(): void {
    this.setActive(false);
    process.kill(process.pid, 'SIGSTOP');
  }

  // In raw mode the terminal sends no signals of its own.
  private pressed(key: Key): void {
    if (!key.ctrl) this.listener.key(key);
    else if (key.name === 'c' || key.name === 'd') this.listener.quit();
    else if (key.name === 'z') process.kill(0, 'SIGTSTP');
    else if (key.name === 'l') this.refresh();
  }
}
