// The record of faults is believed only if it is whole.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { newFault } from '../../lib/monitor/health/fault';
import { Store } from '../../lib/monitor/health/store';

const folder = mkdtempSync(join(tmpdir(), 'vgpu-store-'));
afterAll(() => rmSync(folder, { recursive: true }));

const fault = { ...newFault('Xid 79', 'reboot'), energyMillijoules: 5 };
const cards = [
  { index: 0, uuid: 'GPU-0', name: 'a', busId: '0000:3b:00', excusedAction: 1, fault },
  { index: null, uuid: 'GPU-1', name: 'b' },
];

/** Saves the cards, edits the file, and loads it. */
function reload(edit) {
  const warnings = [];
  const open = () => new Store(folder, (message) => warnings.push(message));
  open().save(cards);
  const path = join(folder, 'health.json');
  writeFileSync(path, edit(readFileSync(path, 'utf8')));
  return { cards: open().load(), warnings };
}

const damaged = { cards: [], warnings: [expect.stringContaining('damaged')] };

test('what was saved is loaded, even with a BOM and CRLF', () => {
  expect(reload((text) => `\ufeff${text.replace('\n', '\r\n')}`)).toEqual({ cards, warnings: [] });
});

test.each(['bootId', 'cards', ...Object.keys(cards[0]), ...Object.keys(fault)])('a wrong %s is damage', (key) => {
  const spoil = (text) => JSON.stringify(JSON.parse(text), (name, value) => (name === key ? [null] : value));
  expect(reload(spoil)).toEqual(damaged);
});

test.each(['', 'null', '[]', '{}'])('%j is damage', (text) => {
  expect(reload(() => text)).toEqual(damaged);
});

test('the record that the first release wrote opens whole', () => {
  const released = `[{"index":0,"uuid":"GPU-0","name":"a","fault":{"cause":"Xid 119","remedy":"reset","time":"2026-11-02T10:00:00.000Z","driverAsked":true,"wasDown":false,"energyMillijoules":180000000},"excusedAction":1},{"index":null,"uuid":"GPU-1","name":""}]`;
  const opened = reload((text) => text.replace(/"cards":.*/, `"cards":${released}}`));
  expect(opened).toEqual({ cards: JSON.parse(released), warnings: [] });
});
