# Two jobs that take any GPU model, and one that needs H100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: detect
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: segment
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: distil
  namespace: vision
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
