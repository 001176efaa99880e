# For the Prometheus Operator: scrapes serve.yaml's pods (docs/hami.md).
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: vgpu-ctl
  namespace: kube-system
  # Add the labels that your Prometheus's podMonitorSelector asks for, such as `release: kube-prometheus-stack`.
  labels:
    app.kubernetes.io/name: vgpu-ctl
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vgpu-ctl
  podMetricsEndpoints:
    - port: metrics
      # `namespace`, `pod` and `container` are the tenant's, and not the exporter's.
      honorLabels: true
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
      # HAMi's own ServiceMonitor does not honour labels, so queries written against it find the tenant in these.
      metricRelabelings:
        - action: replace
          sourceLabels: [__name__, namespace]
          regex: "hami_.*;(.+)"
          targetLabel: exported_namespace
        - action: replace
          sourceLabels: [__name__, pod]
          regex: "hami_.*;(.+)"
          targetLabel: exported_pod
        - action: replace
          sourceLabels: [__name__, container]
          regex: "hami_.*;(.+)"
          targetLabel: exported_container
