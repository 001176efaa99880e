// A real Prometheus on loopback, which scrapes one `serve` as the Prometheus Operator would under deploy/'s PodMonitor.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type TestContext, vi } from 'vitest';
import { packageRoot } from '../../../lib/core/paths';
import { readManifest } from './kubernetes';

export const PATIENCE = { timeout: 90_000, interval: 250 };

export interface Series {
  labels: Record<string, string>;
  value: number;
}

function scrapeConfig(target: string) {
  const [{ honorLabels, relabelings, metricRelabelings }] = readManifest('pod-monitor.yaml').spec.podMetricsEndpoints;
  const rule = ({ sourceLabels, targetLabel, ...rest }) => ({
    source_labels: sourceLabels,
    target_label: targetLabel,
    ...rest,
  });
  // The operator labels each target with the exporter's own pod.
  const own = { namespace: 'kube-system', pod: 'vgpu-ctl-x7k2p', container: 'vgpu-ctl' };
  return {
    job_name: 'kube-system/vgpu-ctl',
    honor_labels: honorLabels,
    static_configs: [{ targets: [target], labels: { ...own, __meta_kubernetes_pod_node_name: 'gpu-1' } }],
    relabel_configs: relabelings.map(rule),
    metric_relabel_configs: metricRelabelings.map(rule),
  };
}

export async function startPrometheus(t: TestContext, home: string, url: string) {
  const folder = mkdtempSync(join(home, 'prometheus-'));
  const settings = {
    global: { scrape_interval: '2s', evaluation_interval: '1s' },
    rule_files: [join(packageRoot, 'deploy/prometheus/alerts.yml')],
    scrape_configs: [scrapeConfig(new URL(url).host)],
  };
  writeFileSync(join(folder, 'config.yml'), JSON.stringify(settings));
  const flags = ['--config.file=config.yml', '--storage.tsdb.path=data', '--web.listen-address=127.0.0.1:0'];
  const child = spawn('prometheus', flags, { cwd: folder, stdio: ['ignore', 'ignore', 'pipe'] });
  const ended = once(child, 'close');
  t.onTestFinished(async () => void (await Promise.all([ended, child.kill('SIGKILL')])));
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  const address = await vi.waitFor(
    () => /"Listening on".*address=(127\.0\.0\.1:\d+)\s/.exec(log)?.[1] ?? t.expect.fail(log),
    PATIENCE,
  );

  return async (query: string): Promise<Series[]> => {
    const response = await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`);
    if (!response.ok) throw new Error(`${query}: ${await response.text()}`);
    const { data } = await response.json();
    return data.result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
  };
}
