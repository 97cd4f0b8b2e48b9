# The Nodes of each worker in the sandbox. Of several groups with one name, a worker gets the first
# that is meant for it.
nodes:
  # All jobs that tolerate no taint run here.
  - name: stand-in
    allocatable: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 4}

  - name: h100
    workers: [worker1]
    count: 2
    rackSize: 1
    allocatable: &large {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
    labels: &h100 {sandbox.hubq.dev/kind: h100}
    taints: &reserved [{key: sandbox.hubq.dev/reserved, effect: NoSchedule}]
  - name: h100
    count: 2
    rackSize: 2
    allocatable: *large
    labels: *h100
    taints: *reserved

  - name: highmem
    allocatable: {cpu: 32, memory: 512Gi}
    labels: {sandbox.hubq.dev/kind: highmem}
    taints: *reserved

  # The autoscaler adds these for a ProvisioningRequest.
  - name: spot
    count: 0
    maxCount: 4
    rackSize: 4
    allocatable: *large
    labels: {sandbox.hubq.dev/kind: spot}
    taints: *reserved
