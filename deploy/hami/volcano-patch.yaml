# For Volcano's device plugin, which as it comes copies HAMi-core to the node whatever its image (docs/schedulers.md).
#   kubectl patch daemonset volcano-device-plugin --namespace kube-system --patch-file deploy/hami/volcano-patch.yaml
spec:
  template:
    spec:
      containers:
        - name: volcano-device-plugin
          image: registry.example.com/volcano-vgpu-ctl:v1.12.0-0.1.0
          lifecycle:
            postStart:
              exec:
                command: [/k8s-vgpu/bin/vgpu-init.sh, /usr/local/vgpu]
