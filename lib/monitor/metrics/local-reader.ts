import { readFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';

const LOOPBACK_HOST = /^(127(\.\d+){3}|\[::1\]|localhost)(:\d+)?$/i;
const HIDES_PROCESSES = /^\S+ \/proc proc \S*hidepid=(?!0|off)/m;

/**
 * Whether this request's sender could see every command line with `ps` anyway. One that names another host comes
 * through a proxy, or from a web page whose name was pointed at this machine.
 */
export function couldRunPs({ headers }: IncomingMessage, serverUrl: string): boolean {
  return (
    LOOPBACK_HOST.test(serverUrl.replace('http://', '')) &&
    LOOPBACK_HOST.test(headers.host ?? '') &&
    !headers['x-forwarded-for'] &&
    !headers.forwarded &&
    !HIDES_PROCESSES.test(readFileSync('/proc/mounts', 'utf8'))
  );
}
