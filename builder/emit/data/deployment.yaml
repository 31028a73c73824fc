# {{client}} apply -f THIS_FILE. The image is {{size}}, and is for {{target}}.
#
# To give the GPU back, and start again on any node:
#   {{release}}
# To attach it again:
#   {{attach}}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{name}}
  labels: {{labels}}
  annotations: {{annotations}}
spec:
  replicas: 1
  # A rolling update would wait for a second GPU.
  strategy:
    type: Recreate
  progressDeadlineSeconds: {{progress_deadline}}
  selector:
    matchLabels: {{labels}}
  template:
    metadata:
      labels: {{labels}}
    spec:
      imagePullSecrets: {{if registry_secret}}
        - name: {{registry_secret}}
      containers:
        - name: main
          image: {{image}}
          args: {{arguments}}
          # These keep the image's own command alive if it is a shell or an interpreter.
          stdin: {{interactive}}
          tty: {{interactive}}
          ports: {{ports}}
          env: {{model_env}}
          resources:
            limits:
              nvidia.com/gpu: {{gpu_count}}
          # OpenShift chooses the user ID.
          securityContext: {{if restricted}}
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
            - {{each model_mounts}}
      volumes:
        # Data loaders pass batches through /dev/shm, which is otherwise 64 MB. What they use of it
        # counts as the container's memory.
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
        # Image volumes with a subPath need Kubernetes 1.33, and are on by default from 1.35.
        - {{each model_volumes}}
      nodeSelector: {{node_selector}}
      affinity: {{affinity}}
      tolerations: {{tolerations}}
