# A job that needs H100s, within its team's share.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: llm
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 4}
