# A Ray cluster on Kubernetes, for KubeRay 1.6 or later: `kubectl apply -f cluster-kuberay.yaml`. See docs/kuberay.md.
# Replace the one FILL_IN with your image.
apiVersion: v1
kind: PersistentVolumeClaim  # The head's searches, models, corpora and features. It outlasts the cluster.
metadata:
  name: speakers-home
spec:
  accessModes: [ReadWriteOnce]  # It must be a disk, not NFS, because it holds SQLite.
  resources:
    requests: {storage: 300Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: speakers
  annotations:
    ray.io/overwrite-container-cmd: "true"  # So that the containers below start Ray the platform's way.
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: head
            image: &image FILL_IN
            command: &shell [/bin/bash, -c]
            args: &start
              - ulimit -n 65536; eval "exec python -m speaker_platform.cluster.ray_start ${KUBERAY_GEN_RAY_START_CMD#*ray start}"
            env:
              - {name: PLATFORM_HOME, value: /data/home}
              - {name: PLATFORM_CLUSTER_NAME, value: speakers}
              - {name: PLATFORM_CLUSTER_GPUS, value: "4"}  # maxReplicas times each worker's GPUs.
              - &token  # For gated weights: kubectl create secret generic hugging-face --from-literal=token=...
                name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: hugging-face, key: token, optional: true}
            resources:
              limits: {cpu: 8, memory: 32Gi}
            volumeMounts:
              - {name: home, mountPath: /data}
        volumes:
          - name: home
            persistentVolumeClaim: {claimName: speakers-home}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              command: *shell
              args: *start
              env: [*token]
              resources:
                limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
