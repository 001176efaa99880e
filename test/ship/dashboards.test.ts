// What dashboards and alerts get from `serve`, through a real Prometheus: HAMi's series, and deploy/grafana's queries.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { pod, serve } from '../health/service';
import { GiB, limited, MiB, simulated } from '../support';
import { keepBusy } from './support/hami';
import { readManifest } from './support/kubernetes';
import { PATIENCE, startPrometheus } from './support/prometheus';
import { has } from './support/tools';

/** One busy pod, at half of its memory and once refused, on a card that has had an application's Xid. */
async function node(t: TestContext, env = {}) {
  const m = simulated(t, { contextBytes: 256 * MiB });
  const tenant = await m.start({ ...limited('2g'), CUDA_DEVICE_MEMORY_SHARED_CACHE: pod(m, 'sim'), ...env });
  await tenant.cuda.alloc(768 * MiB);
  await tenant.cuda.alloc(2 * GiB);
  await keepBusy(tenant);
  const server = await serve(t, m, ['--legacy-metrics']);
  m.sim.event({ card: 0, type: 'xid', xid: 13 });
  const query = await startPrometheus(t, m.home, server.url);
  const answer = (text: string) => expect.poll(() => query(text), { ...PATIENCE, message: text });
  return { m, query, answer, card: m.sim.truth().cards[0]! };
}

const CAPPED = { CUDA_DEVICE_SM_LIMIT: '30', GPU_CORE_UTILIZATION_POLICY: 'force' };

test("the PodMonitor picks the DaemonSet's pods and port", () => {
  const [monitor, daemons] = ['pod-monitor.yaml', 'serve.yaml'].map(readManifest);
  const { metadata, spec } = daemons.spec.template;
  expect(monitor.metadata.namespace).toBe(daemons.metadata.namespace);
  expect(metadata.labels).toMatchObject(monitor.spec.selector.matchLabels);
  expect(spec.containers[0].ports).toMatchObject([{ name: monitor.spec.podMetricsEndpoints[0].port }]);
});

describe.skipIf(!has('prometheus'))('a real Prometheus', { concurrent: false, timeout: 300_000 }, () => {
  test("has the series of HAMi's monitor, with its labels and units, at the driver's figures", async (t) => {
    const { answer, card } = await node(t);
    const tenant = { namespace: 'lab', pod: 'sim', container: 'main' };
    const exported = { exported_namespace: 'lab', exported_pod: 'sim', exported_container: 'main' };
    const labels = { ...tenant, ...exported, vdevice_index: '0', device_uuid: card.uuid, zone: 'vGPU', node: 'gpu-1' };
    const legacy = { podnamespace: 'lab', podname: 'sim', ctrname: 'main', vdeviceid: '0', deviceuuid: card.uuid };
    const parts = { context: `${256 * MiB}`, module: '0', data: `${768 * MiB}`, offset: '0' };
    // Above 1, so it is no ratio, whatever its name says.
    const percent = expect.toSatisfy((value) => value > 1 && value <= 100);

    for (const [query, value, expected] of [
      ['hami_vgpu_memory_used_bytes{namespace=~"lab"}', card.usedBytes, labels],
      ['hami_vgpu_memory_limit_bytes{namespace=~"lab"}', 2 * GiB, labels],
      ['hami_container_device_utilization_ratio{namespace=~"lab"}', percent, labels],
      ['hami_vgpu_memory_used_bytes / hami_vgpu_memory_limit_bytes', 0.5, labels],
      ['topk(10, hami_vgpu_memory_used_bytes)', card.usedBytes, labels],
      ['hami_container_device_memory_bytes', card.usedBytes, labels],
      ['hami_vgpu_memory_context_bytes + hami_vgpu_memory_module_bytes', 256 * MiB, labels],
      ['hami_vgpu_memory_buffer_bytes', 768 * MiB, labels],
      ['vGPU_device_memory_usage_in_bytes', card.usedBytes, legacy],
      ['vGPU_device_memory_limit_in_bytes', 2 * GiB, legacy],
      ['Device_utilization_desc_of_container', percent, legacy],
      ['Device_memory_desc_of_container', card.usedBytes, { ...legacy, ...parts }],
    ] as const) {
      await answer(query).toMatchObject([{ labels: expected, value }]);
    }
  });

  test('answers every query of the Grafana dashboard, with the labels that its legends name', async (t) => {
    const { query, card } = await node(t, CAPPED);
    const { panels, templating } = JSON.parse(readFileSync(join(packageRoot, 'deploy/grafana/vgpu-ctl.json'), 'utf8'));
    const answered = (text: string, labels: string[]) =>
      vi.waitFor(async () => {
        const series = await query(text.replace('$__rate_interval', '1m').replace(/\$(instance|group)\b/g, '.*'));
        expect(series, text).not.toEqual([]);
        for (const each of series) expect(Object.keys(each.labels), text).toEqual(expect.arrayContaining(labels));
        return series[0]!.value;
      }, PATIENCE);

    for (const variable of templating.list.filter(({ type }) => type === 'query')) {
      const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(variable.query)!;
      await answered(selector!, [label!]);
    }
    // After a scrape that timed out, a query with `or vector(0)` answers 0.
    await vi.waitFor(async () => {
      const shown = {};
      for (const { title, targets } of panels) {
        shown[title] = [];
        for (const { expr, legendFormat = '' } of targets)
          shown[title].push(await answered(expr, legendFormat.match(/(?<={{)\w+/g) ?? []));
      }
      expect(shown).toMatchObject({
        'Unhealthy cards': [0],
        'Memory in use by groups': [card.usedBytes],
        'Groups refused memory in the last 10 minutes': [1],
        'Group memory and limit': [card.usedBytes, 2 * GiB],
        'Share of the memory limit in use': [0.5],
        'Group compute and limit': [expect.any(Number), 0.3],
        'Xids since serve started': [1],
      });
    }, PATIENCE);
  });

  test('fires the alerts', async (t) => {
    const { m, answer } = await node(t);
    m.sim.event({ card: 0, type: 'xid', xid: 79 });
    for (const alert of ['VgpuCardUnhealthy', 'VgpuApplicationFault', 'VgpuAllocationsRefused'])
      await answer(`ALERTS{alertname="${alert}", alertstate="firing"}`).toHaveLength(1);
  });
});
