# `vgpu-ctl serve` on every GPU node: health and each pod's memory for Prometheus, and a place to run
# `status`, `top` and `set-limit --pod` with `kubectl exec` (docs/hami.md). The image is deploy/cli's.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vgpu-ctl
  namespace: kube-system
  labels:
    app.kubernetes.io/name: vgpu-ctl
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vgpu-ctl
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vgpu-ctl
        # HAMi's webhook can hide every card from a pod that requests none.
        hami.io/webhook: ignore
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9395"
    spec:
      # Where NVIDIA's runtime is not the node's default, add: runtimeClassName: nvidia
      nodeSelector:
        gpu: "on" # the label that HAMi's chart selects by
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      hostPID: true # from r550, NVML tells of no process in another PID namespace, and so of no pod's utilisation
      automountServiceAccountToken: false
      containers:
        - name: vgpu-ctl
          image: registry.example.com/vgpu-ctl:0.1.0
          command: [vgpu-ctl, serve, --listen, "0.0.0.0:9395"]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
            - name: VGPU_HEALTH_STATE
              value: /var/lib/vgpu-ctl
            - name: VGPU_MACHINE_DIR
              value: /tmp/vgpulock
          ports:
            - name: metrics
              containerPort: 9395
          # Not /healthz: that fails while a card is unhealthy, which is when the metrics matter most.
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /livez, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 10m, memory: 128Mi }
            limits: { memory: 384Mi } # with room for a command run beside the server
          securityContext:
            runAsUser: 0 # only root may list the kubelet's log folder
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYSLOG] # while a card awaits its reset, the others' Xids are read in the kernel's log
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: ledgers
              mountPath: /usr/local/vgpu/containers # writable for set-limit; serve only reads
            - name: pod-names
              mountPath: /var/log/pods
              readOnly: true
            - name: health
              mountPath: /var/lib/vgpu-ctl
            - name: notices
              mountPath: /tmp/vgpulock # the pods' reserves and queue
            - name: mig-lock
              mountPath: /tmp/hami # HAMi's sign that the cards must be left alone
              readOnly: true
      volumes:
        - name: mig-lock
          hostPath:
            path: /tmp/hami
            type: DirectoryOrCreate
        - name: notices
          hostPath:
            path: /tmp/vgpulock
            type: DirectoryOrCreate
        - name: ledgers
          hostPath:
            path: /usr/local/vgpu/containers # <HAMi's global.gpuHookPath>/vgpu/containers
            type: DirectoryOrCreate
        - name: pod-names
          hostPath:
            path: /var/log/pods
            type: Directory
        - name: health
          hostPath:
            path: /var/lib/vgpu-ctl
            type: DirectoryOrCreate
