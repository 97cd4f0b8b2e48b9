# One job of 4 GPUs, within its team's own quota, and the Secret that it needs.
apiVersion: v1
kind: Secret
metadata:
  name: api-key
  namespace: speech
stringData:
  API_KEY: not-a-real-one
---
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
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
          envFrom:
            - secretRef: {name: api-key}
          resources:
            limits: {nvidia.com/gpu: 4}
