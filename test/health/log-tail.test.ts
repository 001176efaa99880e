// The kernel's log where there is no /dev/kmsg, as in the DaemonSet.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, type TestContext, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { LogTail } from '../../lib/monitor/health/log-tail';
import { compile, SHARED } from '../exec/fixtures';
import { readManifest } from '../ship/support/kubernetes';
import { simulated } from '../support';

const XID = 'NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.';
const line = (seconds: number, message: string) => `<4>[${seconds.toFixed(6).padStart(12)}] ${message}\n`;

test('each message of the driver is given once, as the log grows, wraps and is cleared', () => {
  const step = fc.record({
    isCleared: fc.boolean(),
    keptLines: fc.integer({ min: 30, max: 60 }),
    messages: fc.array(fc.constantFrom(XID, 'cni0: port 3(veth1) entered blocking state'), {
      maxLength: 30,
      size: 'max',
    }),
  });
  fc.assert(
    fc.property(fc.array(step), (steps) => {
      let lines: string[] = [];
      let seconds = 0;
      const tail = new LogTail(() => lines.join(''));
      for (const { isCleared, keptLines, messages } of steps) {
        lines = [...(isCleared ? [] : lines), ...messages.map((message) => line(++seconds, message))].slice(-keptLines);
        expect(tail.read()).toEqual(messages.filter((message) => message === XID));
      }
    }),
  );
});

test.each([
  ['with no times', `<6>eth0: up\n<4>${XID}\n`, [XID]],
  ['with callers', `<4>[    7.000001][ T1234] ${XID}\n`, [XID]],
  ['twice in a microsecond', line(7, XID) + line(7, XID), [XID, XID]],
  ["inside another's message", line(7, `audit: comm="x] ${XID}"`), []],
  ["after a line break in another's message", line(7, "overlayfs: failed to resolve 'x") + line(7, XID).repeat(2), []],
])('an Xid %s', (_, text, messages) => {
  expect(new LogTail(() => text).read()).toEqual(messages);
});

/** What the built watcher's log gives: at first, on a routine read after one more Xid, on any other, and then again. */
function readings(t: TestContext, log?: string) {
  const { home } = simulated(t);
  const path = join(home, 'log');
  if (log !== undefined) writeFileSync(path, log);
  const script = `const [, module, device, xid] = process.argv;
    performance.now = () => 0;
    const log = require(module).KernelLog.open({}, device);
    const first = log?.read();
    require('fs').appendFileSync(process.env.KERNEL_LOG, xid);
    console.log(JSON.stringify(log ? [first, log.read(true), log.read(), log.read()] : null));`;
  const args = [join(packageRoot, 'dist/monitor/health/kernel-log.js'), join(home, 'kmsg'), line(9, XID)];
  const env = { LD_PRELOAD: compile('health/klogctl.c', SHARED), KERNEL_LOG: path };
  return JSON.parse(execFileSync(process.execPath, ['-e', script, ...args], { env, encoding: 'utf8' }));
}

test('with no device, syslog(2) gives the Xids from now on', (t) => {
  expect(readings(t, line(1, XID))).toEqual([[], [], [{ busId: '0000:11:00', xid: 79, isFirst: false }], []]);
});

test("a log that is refused, or is gVisor's own, counts as none", (t) => {
  expect(readings(t)).toBeNull();
  expect(readings(t, line(0, 'Starting gVisor...'))).toBeNull();
});

test('the DaemonSet may make that call, and has no other capability', () => {
  const [{ securityContext }] = readManifest('serve.yaml').spec.template.spec.containers;
  expect(securityContext.capabilities).toEqual({ drop: ['ALL'], add: ['SYSLOG'] });
});
