// `vgpu-ctl top`: its layout at any size, and the whole of it in a real terminal.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import fc from 'fast-check';
import stringWidth from 'string-width-cjs';
import { expect, type TestContext, test } from 'vitest';
import { History } from '../../lib/cli/top/history';
import type { TopSample } from '../../lib/cli/top/sample';
import { renderScreen } from '../../lib/cli/top/view';
import { execute } from '../cli/helpers';
import { eventually, GiB, limited, type Machine, MiB, simulated } from '../support';
import { bin, hamiEnv, needs, run, twoCards, watch } from './service';

async function tenant(m: Machine) {
  const program = await m.start({ ...limited('3g'), VGPU_GROUP: 'train', CUDA_DEVICE_SM_LIMIT: '40' });
  await program.cuda.alloc(GiB);
  await program.cuda.alloc(8 * GiB);
  return program;
}

function terminal(t: TestContext, m: Machine) {
  needs(t, 'tmux', '-V');
  const options = { env: m.bareEnv({ ...hamiEnv(m), PS1: 'ready$ ', ENV: undefined }), encoding: 'utf8' } as const;
  const tmux = (...args: string[]) =>
    execFileSync('tmux', ['-u', '-f', '/dev/null', '-S', join(m.home, 'tmux'), ...args], options);
  tmux('new-session', '-d', '-x', '120', '-y', '30', 'sh', '-i');
  t.onTestFinished(() => void tmux('kill-server'));
  const format = (text: string) => tmux('display', '-p', text).trim();
  return {
    tmux,
    screen: () => tmux('capture-pane', '-p'),
    type: (text: string) => tmux('send-keys', text, 'Enter'),
    modes: () =>
      `${format('#{alternate_on}#{cursor_flag}#{wrap_flag}')} ${execFileSync('stty', ['-g', '-F', format('#{pane_tty}')])}`,
  };
}

test('piped, it prints once, with no escape codes', async (t) => {
  const m = simulated(t, { ...twoCards, contextBytes: 512 * MiB });
  const program = await tenant(m);
  await m.tick(program);
  const { status, stdout } = await run(t, m, ['top']);
  expect(status).toBe(0);
  expect(stdout).toMatch(/train \[L{10}o{5}·{15}\] +1\.5 GiB +3 GiB +(0 of )?40% /);
  expect(stdout).toMatch(new RegExp(`${program.agent.pid} agent +1.5 GiB  linear 1 GiB, overhead 512 MiB`));
  expect(stdout).toMatch(/refused \d+ s ago: 8 GiB linear/);
  expect(stdout).toMatch(/GPU 1 {2}healthy/);
  expect(stdout).toContain('past events are unknown');
  expect(stdout).not.toContain('\x1b');
});

test('with no groups, it suggests a command whose group it would show', async (t) => {
  expect((await run(t, simulated(t), ['top', '--simulate'])).stdout).toContain('vgpu-ctl run --simulate --memory');
});

test('at any size and with any names, the screen fits and holds only text', async (t) => {
  const m = simulated(t, twoCards);
  await tenant(m);
  const sample: TopSample = JSON.parse((await run(t, m, ['top', '--json'])).stdout);
  const piece = fc.constantFrom('\x1b[2J', '\x1b]0;title\x07', '\n', '\r', '\x9b', '\u202e', '日本語', '🙂', 'name');
  const name = fc.array(piece, { maxLength: 12 }).map((pieces) => pieces.join(''));
  const size = fc.record({
    columns: fc.integer({ min: 1, max: 250 }),
    rows: fc.integer({ min: 1, max: 60 }),
    scroll: fc.integer(),
  });
  fc.assert(
    fc.property(name, size, fc.boolean(), (text, view, colour) => {
      const odd = structuredClone(sample);
      odd.groups[0].name = odd.groups[0].processes[0].command = odd.health!.cards[0].name = text;
      odd.unreadable.push({ name: text, kind: 'pod', ledger: text, error: text });
      const history = new History();
      history.record(odd.groups);
      const lines = renderScreen(odd, history, { ...view, colour, details: true });
      expect(lines).toHaveLength(view.rows);
      for (const line of lines) {
        expect(line.replace(/\p{Cc}\[\d+m/gu, '')).not.toMatch(/[\p{Cc}\u202e]/u);
        expect(stringWidth(stripVTControlCharacters(line))).toBeLessThanOrEqual(view.columns);
      }
    }),
  );
});

test('live, it follows use and health, survives resizing, and gives the terminal back', async (t) => {
  const m = simulated(t, { ...twoCards, contextBytes: 512 * MiB });
  const { cuda } = await tenant(m);
  await watch(t, m);
  const { tmux, screen, type, modes } = terminal(t, m);
  await eventually(screen).toContain('ready$');
  const before = modes();

  type(`${bin} top`);
  await eventually(screen).toMatch(/train .* 1\.5 GiB/);
  await cuda.alloc(GiB);
  m.sim.event({ card: 1, type: 'xid', xid: 79 });
  await eventually(screen).toMatch(/train .* 2\.5 GiB .*▄+▇/);
  await eventually(screen).toMatch(/GPU 1 {2}unhealthy.*\n {2}fault: Xid 79/);

  tmux('resize-window', '-x', '3', '-y', '2');
  tmux('resize-window', '-x', '50', '-y', '8');
  await eventually(screen).toMatch(/train \[.*\] +2\.5 GiB +3 GiB[\s\S]*scroll \(1-5 of/);
  tmux('send-keys', 'End');
  await eventually(screen).toContain('fault: Xid 79');

  tmux('send-keys', 'C-z');
  await eventually(modes).toBe(before);
  await eventually(screen).toContain('Stopped');
  type('fg');
  await eventually(screen).toContain('q quit');
  tmux('send-keys', 'q');
  await eventually(modes).toBe(before);

  for (const end of [() => tmux('send-keys', 'C-c'), () => process.kill(Number(tmux('show-buffer')), 'SIGTERM')]) {
    type(`sh -c 'tmux set-buffer $$; exec ${bin} top'`);
    await eventually(screen).toContain('q quit');
    end();
    await eventually(modes).toBe(before);
  }
});

test.for([
  ['top', 'hang-up'],
  ['top', 'no signal'],
  ['top', 'no keyboard'],
  ['health', 'then SIGTERM'],
])('%s exits when its terminal goes (%s)', async ([command, how], t) => {
  const env = simulated(t).bareEnv({ TERM: 'xterm' });
  const { stdout, stderr } = await execute('python3', [join(__dirname, 'lose-terminal.py'), how, bin, command], env);
  expect(stdout, stderr).toMatch(/^(0|129)\n/);
});
