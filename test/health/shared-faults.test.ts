// The files by which one user's record of faults reaches the others.
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { SharedFaults, sharedFaultyUuids } from '../../lib/monitor/health/shared-faults';
import type { SavedCard } from '../../lib/monitor/health/tracked-card';
import { folderOf, uuidOf } from '../reserves/support';
import { simulated } from '../support';

function setUp(t: TestContext) {
  const m = simulated(t);
  const [folder, uuid, state] = [folderOf(m), uuidOf(m), join(m.home, 'state', 'vgpu', 'host')];
  return {
    folder,
    uuid,
    state,
    faulty: [{ uuid, fault: { time: new Date().toISOString() } }] as SavedCard[],
    open: () => new SharedFaults({ env: m.bareEnv(), state }),
  };
}

test('a later watcher withdraws what the very first one told, which began with no state folder', (t) => {
  const { folder, uuid, state, faulty, open } = setUp(t);
  const first = open();
  mkdirSync(state, { recursive: true });
  first.publish(faulty);
  expect(sharedFaultyUuids(folder)).toEqual([uuid]);
  open().publish([]);
  expect(sharedFaultyUuids(folder)).toEqual([]);
});

test('no stray entry keeps a card from being cleared', (t) => {
  const { folder, uuid, faulty, open } = setUp(t);
  open().publish(faulty);
  const stem = readdirSync(folder)[0]!.replace(/\d+\.fault$/, '');
  writeFileSync(join(folder, `${stem.padEnd(249, '1')}.fault`), '');
  for (const time of ['0', '9']) mkdirSync(join(folder, `${stem}${time}.fault`));

  open().publish([]);
  expect(readdirSync(folder)).toHaveLength(3);
  expect(open().clear(uuid)).toContain(uuid);
  expect(sharedFaultyUuids(folder)).toEqual([]);
});
