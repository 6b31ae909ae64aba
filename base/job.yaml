apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    torchgang.dev/role: gang
spec:
  # The number of nodes. Change it here only: finalize/ copies it to the fields marked "size".
  parallelism: 2
  completions: 2 # size
  completionMode: Indexed
  successPolicy:
    rules:
      # Makes the API server refuse a Job with fewer completions than its pods would wait for.
      - succeededCount: 2 # size
  # The launcher retries crashed scripts itself. This budget is for node faults, and for containers that cannot start.
  # Counting per index also keeps one pod's back-off from delaying the others.
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      # Preemption, a drain, a lost node.
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      # The launcher was told to stop (143): `kubectl delete pod` sets no condition. Or the container was killed whole
      # (137), which the launchers count themselves, since only they know whether the run has trained through it.
      - action: Ignore
        onExitCodes: {containerName: trainer, operator: In, values: [137, 143]}
      # The launcher gave up (70), or the settings are wrong (78): another try would only bill more GPU time.
      - action: FailJob
        onExitCodes: {containerName: trainer, operator: In, values: [70, 78]}
  template:
    metadata:
      labels:
        torchgang.dev/run: train
        torchgang.dev/revision: train
      annotations:
        # The launcher compares this with PET_NNODES, to catch an edit of only one of them.
        torchgang.dev/nodes: "2" # size
        # Moving one pod stops them all, so autoscalers must not do it to save a node.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      subdomain: train
      restartPolicy: Never
      # The time to save after SIGTERM. The launcher and torchrun take their deadlines from it.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Affinity, not nodeSelector: Kueue writes to nodeSelector, and a second apply would then fail.
      # Overlays replace this one expression with their way to find GPU nodes.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each pod start walks the whole data set.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          # The last release with a CUDA 12 image. CUDA 13 needs driver R580, and GKE's default is R535.
          image: pytorch/pytorch:2.14.1-cuda12.6-cudnn9-runtime
          # -I -S keeps the image's packages and PYTHONPATH out of the launcher. It runs `args` once per pod.
          command: [python3, -I, -S, /opt/torchgang/launcher]
          args: [torchrun, train.py]
          workingDir: /torchgang/code
          # Each fieldRef has its apiVersion, so that a server-side apply can follow another tool's.
          env:
            - name: TORCHGANG_RUN
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['torchgang.dev/run']"}}
            - name: TORCHGANG_REVISION
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['torchgang.dev/revision']"}}
            # With no value, the launcher names the experiment after the code, command, image and params.
            - name: TORCHGANG_EXPERIMENT
            - name: TORCHGANG_IMAGE
              value: set by finalize/
            - name: TORCHGANG_GRACE_SECONDS
              value: set by finalize/
            - name: TORCHGANG_NODES
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['torchgang.dev/nodes']"}}
            - name: TORCHGANG_JOB_UID
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
            - name: TORCHGANG_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
            - name: TORCHGANG_NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: TORCHGANG_CPUS
              valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
            - name: TORCHGANG_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            # With no value, there are no snapshots in memory.
            - name: TORCHGANG_SNAPSHOT_DIR
              value: /torchgang/snapshots
            - name: TORCHGANG_CODE_DIR
              value: /torchgang/code
            - name: TORCHGANG_DATA_DIR
              value: /torchgang/data
            - name: TORCHGANG_OUTPUT_ROOT
              value: /torchgang/output
            - name: TORCHGANG_PARAMS_DIR
              value: /torchgang/params
            - name: PET_NNODES
              value: "2" # size
            # One process for each GPU that the pod was given.
            - name: PET_NPROC_PER_NODE
              value: gpu
            - name: PET_NODE_RANK
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
            - name: PET_MASTER_ADDR
              value: $(TORCHGANG_REVISION)-0.$(TORCHGANG_REVISION)
            # The root is read-only, and the image has no entry for this uid.
            - name: HOME
              value: /tmp
            - name: USER
              value: trainer
            # On the data PVC, so that a replacement pod downloads no model again.
            - name: HF_HOME
              value: /torchgang/data/.cache/huggingface
            - name: TORCH_HOME
              value: /torchgang/data/.cache/torch
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              memory: 8Gi
              nvidia.com/gpu: 1
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: launcher, mountPath: /opt/torchgang/launcher, readOnly: true}
            - {name: loop, mountPath: /opt/torchgang/torchgang_loop, readOnly: true}
            - {name: code, mountPath: /torchgang/code, readOnly: true}
            - {name: params, mountPath: /torchgang/params, readOnly: true}
            - {name: data, mountPath: /torchgang/data}
            - {name: output, mountPath: /torchgang/output}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            - {name: pod-runtime, mountPath: /opt/torchgang/torchgang_runtime, readOnly: true}
            - {name: pod-gang, mountPath: /opt/torchgang/torchgang_gang, readOnly: true}
            - {name: pod-workers, mountPath: /opt/torchgang/torchgang_workers, readOnly: true}
            - {name: pod-checkpoint, mountPath: /opt/torchgang/torchgang_checkpoint, readOnly: true}
            - {name: pod-trainers, mountPath: /opt/torchgang/torchgang_trainers, readOnly: true}
            - {name: pod-snapshots, mountPath: /torchgang/snapshots}
      volumes:
        - {name: launcher, configMap: {name: launcher}}
        - {name: loop, configMap: {name: loop}}
        - {name: code, configMap: {name: code}}
        - {name: params, configMap: {name: params}}
        - {name: data, persistentVolumeClaim: {claimName: torchgang-data}}
        - {name: output, persistentVolumeClaim: {claimName: torchgang-output}}
        - {name: tmp, emptyDir: {}}
        # The default 64 MiB is too little for NCCL and DataLoader workers. What is used counts as memory.
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
        - {name: pod-runtime, configMap: {name: pod-runtime}}
        - {name: pod-gang, configMap: {name: pod-gang}}
        - {name: pod-workers, configMap: {name: pod-workers}}
        - {name: pod-checkpoint, configMap: {name: pod-checkpoint}}
        - {name: pod-trainers, configMap: {name: pod-trainers}}
        # No sizeLimit, which would evict the pod: the launcher keeps it within what the memory limit leaves.
        - {name: pod-snapshots, emptyDir: {medium: Memory}}
