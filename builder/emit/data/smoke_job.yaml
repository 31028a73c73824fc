---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{job_name}}
  labels: {{labels}}
spec:
  backoffLimit: 0
  # This also ends a Job that no node has taken.
  activeDeadlineSeconds: {{deadline}}
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {{labels}}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      imagePullSecrets: {{if registry_secret}}
        - name: {{registry_secret}}
      # cukiln's folder needs nothing outside itself, so a copy runs in the image under test.
      initContainers:
        - name: copy-cukiln
          image: {{cukiln_image}}
          command: [cp, -R, /opt/cukiln/bin, /opt/cukiln/lib, /.cukiln-job/]
          securityContext: {{no_privilege}}
          volumeMounts:
            - {name: cukiln, mountPath: /.cukiln-job}
      containers:
        - name: smoke
          image: {{image}}
          command: [/.cukiln-job/bin/cukiln, smoke, "rootfs:/", --store=/.cukiln-job/store]
          args: {{arguments}}
          env: {{model_env}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              nvidia.com/gpu: {{gpu_count}}
          securityContext: {{no_privilege}}
          volumeMounts:
            - {name: cukiln, mountPath: /.cukiln-job}
            - {name: shared-memory, mountPath: /dev/shm}
            - {{each model_mounts}}
      volumes:
        - {name: cukiln, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
        - {{each model_volumes}}
      nodeSelector: {{node_selector}}
      tolerations: {{tolerations}}
