# Submit with `kubectl create -f`. Only the label sets it apart from any other Job.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: hello-
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: user-queue
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: hello
          image: busybox:1.37
          command: [sh, -c, "echo hello; sleep 3"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
