import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { VgpuError } from '../../core/errors';
import { type GroupListing, type GroupOptions, listGroups } from '../../quota/groups';
import { picksGroup } from '../../quota/groups/locate';
import { type HealthWatcher, type WatchOptions, watchHealth } from '../health';
import { MachineReader } from '../machine/reader';
import { couldRunPs } from './local-reader';
import { CONTENT_TYPE, renderMetrics } from './render';

export const DEFAULT_ADDRESS = '127.0.0.1:9395';

const SURVEY_EVERY_MS = 10_000;
const WATCHER_POLL_MS = 500;

export interface ServeOptions extends WatchOptions, GroupOptions {
  /** `PORT` on loopback, `HOST:PORT`, or `:PORT` on every interface. Port 0 takes a free one. */
  listen?: string;
  /** Also export pods' series under the names that HAMi had up to v2.8, and Volcano's monitor has. */
  legacyMetrics?: boolean;
}

export interface MetricsServer extends HealthWatcher {
  url: string;
}

interface Response {
  status: number;
  body: string;
  type?: string;
}

function parseAddress(address: string): { host: string | undefined; port: number } {
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]:|([^:\s]*):)?(\d+)$/.exec(address.trim()) ?? [];
  const port = Number(digits);
  if (port <= 65535) return { host: (bracketed ?? plain ?? '127.0.0.1') || undefined, port };
  throw new VgpuError(
    'USAGE',
    `cannot listen on ${JSON.stringify(address)}. Give PORT or HOST:PORT, as in ${DEFAULT_ADDRESS}.`,
  );
}

async function respond(
  request: IncomingMessage,
  watcher: HealthWatcher,
  read: () => GroupListing,
  { simulate, legacyMetrics }: ServeOptions,
  url: string,
): Promise<Response> {
  const simulated: boolean = simulate === true;
  if (request.method !== 'GET' && request.method !== 'HEAD') return { status: 405, body: 'Use GET.\n' };
  switch (request.url?.split('?')[0]) {
    case '/metrics':
      return {
        status: 200,
        type: CONTENT_TYPE,
        body: await renderMetrics(watcher.status(), read(), simulated, couldRunPs(request, url), legacyMetrics),
      };
    case '/healthz': {
      const health = watcher.status();
      const body = `${JSON.stringify({ simulated, ...health })}\n`;
      return { status: health.ok ? 200 : 503, type: 'application/json', body };
    }
    case '/livez':
      return { status: 200, body: 'ok\n' };
    default:
      return { status: 404, body: 'Not found. Try /metrics, /healthz or /livez.\n' };
  }
}

async function bind(server: Server, address: string): Promise<string> {
  const where = parseAddress(address);
  await once(server.listen(where), 'listening').catch((cause: NodeJS.ErrnoException) => {
    const problem = cause.code === 'EADDRINUSE' ? 'it is in use' : cause.message;
    throw new VgpuError('FAILED', `cannot listen on ${address}: ${problem}. Choose another with --listen.`, { cause });
  });
  const { address: host, family, port } = server.address() as AddressInfo;
  return `http://${family === 'IPv6' ? `[${host}]` : host}:${port}`;
}

/** Keeps the driver's figures fresh, so that no scrape has to wait for them. */
async function surveyUntil(signal: AbortSignal, machine: MachineReader, watcher: HealthWatcher): Promise<never> {
  for (;;) {
    const hasAsked: boolean = await machine.refreshHealthy(watcher.status(), signal);
    await sleep(hasAsked ? SURVEY_EVERY_MS : WATCHER_POLL_MS, undefined, { signal, ref: false });
  }
}

/** Runs the health watcher, and an HTTP server for it and for the whole machine, or for the group that is picked. */
export async function serveMetrics(options: ServeOptions = {}): Promise<MetricsServer> {
  const machine: MachineReader = new MachineReader(options);
  const read = (): GroupListing => (picksGroup(options) ? machine.withComputeUse(listGroups(options)) : machine.read());
  // A wrong choice of group is an error now, and not at each scrape. Nor does the first scrape wait for code to load.
  await renderMetrics({ ok: true, watchedSince: null, overall: null, cards: [] }, read());
  const server = createServer();
  const url = await bind(server, options.listen ?? DEFAULT_ADDRESS);
  const starting = watchHealth(options);
  server.on('request', async (request, response) => {
    const { status, body, type }: Response = await starting
      .then((watcher) => respond(request, watcher, read, options, url))
      .catch((error: Error) => ({ status: 500, body: `${error.message}\n` }));
    const headers = { 'content-type': type ?? 'text/plain; charset=utf-8', 'x-content-type-options': 'nosniff' };
    response.writeHead(status, { ...headers, allow: 'GET, HEAD' }).end(body);
  });
  const watcher = await starting.catch((error: unknown) => {
    server.close();
    throw error;
  });
  const stopping = new AbortController();
  surveyUntil(stopping.signal, machine, watcher).catch((error: Error) => {
    const detail: string = `the cards' memory is no longer read: ${error.message}`;
    if (!stopping.signal.aborted)
      options.onChange?.({ type: 'warning', time: new Date().toISOString(), cards: [], detail });
    machine.forget();
  });
  return {
    url,
    status: watcher.status,
    stop(): void {
      stopping.abort();
      watcher.stop();
      server.close();
      server.closeAllConnections();
    },
  };
}
