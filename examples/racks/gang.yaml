# Four pods of four GPUs each, which must share a rack.
apiVersion: batch/v1
kind: Job
metadata:
  name: gang
  namespace: lab
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: sandbox.hubq.dev/rack
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox
          command: [sleep, "600"]
          resources:
            limits: {nvidia.com/gpu: 4}
